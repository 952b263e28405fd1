"""Who may see the dashboard, under which host names, and from where a change may come."""

import ipaddress
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from urllib.parse import urlsplit

from werkzeug.exceptions import BadRequest, Forbidden
from werkzeug.wrappers import Request

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, forms would send `Origin: null`
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class User:
    """Somebody whom an access check has let in. The log of changes shows the name."""

    name: str
    _: KW_ONLY
    read_only: bool = False


def has_our_host(request: Request, hosts: Collection[str]) -> bool:
    """A stranger's DNS can point another name here, but not an address."""
    name = _host_name(request)
    return name == "localhost" or _is_address(name) or _is_among(name, hosts)


def check_host(request: Request, hosts: Collection[str]) -> None:
    if not has_our_host(request, hosts):
        raise BadRequest(
            f"The dashboard does not answer to the name {_host_name(request)!r}. "
            "Allow it with `jobpool web --host`, or with Dashboard(hosts=…)."
        )


def check_origin(request: Request) -> None:
    """Refuse a change that another site's page has sent.

    Schemes are not compared, as a TLS proxy hides the browser's.
    """
    if site := request.headers.get("Sec-Fetch-Site"):
        is_ours = site == "same-origin"
    else:  # browsers send that header only over HTTPS and to loopback
        is_ours = (request.origin or "").partition("://")[2] == request.headers["Host"]
    if not is_ours:
        raise Forbidden(
            "This change did not come from the dashboard's own pages, so nothing was done. "
            "If there is a proxy, it must pass on the Host header."
        )


def _host_name(request: Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_among(name: str, hosts: Collection[str]) -> bool:
    """As in Django and Flask, a leading dot takes in subdomains, and `*` is any name."""
    return bool(name) and any(
        host in ("*", name) or (host.startswith(".") and f".{name}".endswith(host))
        for host in map(str.lower, hosts)
    )
