"""The dashboard on a server of its own, behind tokens."""

import hmac
import socket
from collections.abc import Collection, Mapping
from urllib.parse import quote, urlencode

import waitress
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

from jobpool.web import access
from jobpool.web.access import User
from jobpool.web.dashboard import LARGEST_FORM, Dashboard
from jobpool.web.mounts import Forwarded

SESSION_SECONDS = 30 * 86400


class TokenGate:
    """Lets in whoever has a token, which it trades for a cookie to get it out of the address."""

    def __init__(
        self, dashboard: Dashboard, users: Mapping[str, User], hosts: Collection[str], port: int
    ) -> None:
        self._dashboard, self._hosts = dashboard, hosts
        self._users = {_session(token): user for token, user in users.items()}
        self._cookie = f"jobpool_session_{port}"  # browsers share cookies among a host's ports

    def respond(self, request: Request) -> Response:
        if "token" in request.args:
            session = _session(request.args["token"].strip())
        else:
            session = request.cookies.get(self._cookie, "")
        user = self._user(session)
        if user and "token" in request.args and access.has_our_host(request, self._hosts):
            return self._sign_in(request, session)
        return self._dashboard.respond(
            Forwarded(
                request.method,
                request.scheme,
                request.path,
                request.path.removeprefix("/"),
                query=request.query_string.decode("latin-1"),
                headers=dict(request.headers),
                body=request.get_data(),
                address=request.remote_addr,
                user=user,
                hosts=self._hosts,
                takes_token=True,
            )
        )

    def _user(self, session: str) -> User | None:
        for known, user in self._users.items():
            if hmac.compare_digest(known.encode(), session.encode()):
                return user
        return None

    def _sign_in(self, request: Request, session: str) -> Response:
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
        response = redirect(f"/{quote(request.path.lstrip('/'))}?{query}".removesuffix("?"), 303)
        response.headers.update(access.HEADERS | {"Cache-Control": "no-store"})
        response.set_cookie(
            self._cookie,
            session,
            SESSION_SECONDS,
            secure=request.headers.get("X-Forwarded-Proto") == "https",
            httponly=True,
            samesite="Lax",  # under Strict, a link from a chat would find the dashboard closed
        )
        return response


def serve(gate: TokenGate, listener: socket.socket) -> None:
    """Answer requests until the process is interrupted."""
    waitress.serve(
        Request.application(gate.respond),
        sockets=[listener],
        threads=8,
        ident="jobpool",
        max_request_body_size=LARGEST_FORM,
        clear_untrusted_proxy_headers=False,  # all that one can do is make the cookie Secure
        _quiet=True,
    )


def _session(token: str) -> str:
    return hmac.new(token.encode(errors="replace"), b"jobpool session", "sha256").hexdigest()
