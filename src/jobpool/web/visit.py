"""What views and templates know of the request at hand, and the addresses that they link to."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any, cast
from urllib.parse import quote, unquote, urlencode
from zoneinfo import ZoneInfo

import flask
from flask import request
from werkzeug.local import LocalProxy
from werkzeug.wrappers import Response

from jobpool.config import redact
from jobpool.fleet import Fleet
from jobpool.web.access import User
from jobpool.web.arguments import Signatures

VISIT = "jobpool.visit"  # its key in the WSGI environment
NOTICE, ZONE = "jobpool_notice", "jobpool_zone"  # cookies
LONGEST_NOTICE = 300


@dataclass
class Visit:
    """One request: who makes it, and what it is answered from."""

    user: User | None
    fleet: Fleet
    signatures: Signatures
    hosts: Collection[str]
    login_url: str | None
    takes_token: bool

    @cached_property
    def now(self) -> datetime:
        return datetime.now(UTC)

    @cached_property
    def zone(self) -> tzinfo:
        """The browser's time zone, if its script has told us."""
        with contextlib.suppress(KeyError, ValueError, OSError):
            return ZoneInfo(request.cookies[ZONE])
        return UTC

    @property
    def may_change(self) -> bool:
        return self.user is not None and not self.user.read_only

    @property
    def is_refresh(self) -> bool:
        return "Jobpool-Live" in request.headers

    @property
    def store(self) -> str:
        return f"{redact(self.fleet.client.url)} ({self.fleet.client.namespace})"

    @property
    def root(self) -> str:
        return quote(f"{request.root_path}/")

    @cached_property
    def notice(self) -> tuple[str, str] | None:
        """The tone and text of what the last change came to. The next page shows it, once."""
        if request.method != "GET" or self.is_refresh or NOTICE not in request.cookies:
            return None
        tone, _, text = unquote(request.cookies[NOTICE]).partition(" ")
        return "good" if tone == "good" else "warn", text

    def leave_notice(self, response: Response, tone: str, text: str) -> None:
        value = quote(f"{tone} {text[:LONGEST_NOTICE]}", errors="replace")
        response.set_cookie(NOTICE, value, 30, path=self.root, httponly=True, samesite="Lax")

    def forget_notice(self, response: Response) -> None:
        if self.notice and response.mimetype == "text/html":
            response.delete_cookie(NOTICE, path=self.root)


visit = cast(Visit, LocalProxy(lambda: request.environ[VISIT]))


def url_for(endpoint: str, **values: Any) -> str:
    """As Flask's, which would leave the path of the mount unquoted."""
    return visit.root + flask.url_for(endpoint, **values).removeprefix(f"{request.root_path}/")


def url(endpoint: str, **query: Any) -> str:
    """A page's address, without the parameters that are empty."""
    return url_for(endpoint) + _query(query)


def url_with(**changes: Any) -> str:
    """This page's address, with some parameters changed."""
    return visit.root + quote(request.path.lstrip("/")) + _query(request.args.to_dict() | changes)


def _query(parameters: dict[str, Any]) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"?{urlencode(given, errors='replace')}" if given else ""
