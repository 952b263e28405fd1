"""The dashboard as users construct it, and the Flask app behind it."""

import logging
from collections.abc import Collection
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import flask
from jinja2 import StrictUndefined
from werkzeug.exceptions import Forbidden, HTTPException, Unauthorized
from werkzeug.test import EnvironBuilder
from werkzeug.wrappers import Response

from jobpool.config import redact
from jobpool.fleet import Fleet
from jobpool.queue.app import App
from jobpool.store import StoreUnavailable
from jobpool.web import access, formats, mounts, views
from jobpool.web.access import User
from jobpool.web.arguments import Signatures
from jobpool.web.mounts import Access, Forwarded
from jobpool.web.visit import VISIT, Visit, url, url_for, url_with, visit

LARGEST_FORM = 2**20


class Dashboard:
    """The dashboard of an app's Redis, to be mounted in Django, Flask or FastAPI.

    Each mount takes an access check, which is given the framework's request and returns a `User`,
    or None to refuse. Those refused are sent to `login_url`, if there is one. `hosts` are the
    names that it answers to, besides those that the framework itself is set to allow.
    """

    def __init__(
        self,
        app: App | None = None,
        *,
        fleet: Fleet | None = None,
        hosts: Collection[str] = (),
        login_url: str | None = None,
    ) -> None:
        if isinstance(hosts, str):
            raise TypeError(f"hosts is a list of names, such as [{hosts!r}]")
        self._app, self._given_fleet = app or App(), fleet
        self._hosts, self._login_url = hosts, login_url
        self._site = _site()

    def django(self, access: Access) -> tuple[list[Any], str, str]:
        """URLs for `path("jobs/", ...)`."""
        return mounts.django_urls(self.respond, access)

    def flask(self, access: Access) -> Any:
        """A blueprint for `register_blueprint(..., url_prefix="/jobs")`."""
        return mounts.flask_blueprint(self.respond, access)

    def fastapi(self, access: Access) -> Any:
        """A router for `include_router(..., prefix="/jobs")`. `access` is a dependency."""
        return mounts.fastapi_router(self.respond, access)

    def respond(self, request: Forwarded) -> Response:
        """Answer one request, for a user whom the caller has identified."""
        if not isinstance(request.user, User | None):
            raise TypeError(
                f"the access check must return a jobpool.web.User or None, not {request.user!r}"
            )
        root = request.path.removesuffix(request.page).strip("/")
        environ = EnvironBuilder(
            path=quote(f"/{request.page}"),
            base_url=f"{request.scheme}://localhost/{quote(root)}",
            query_string=request.query,
            method=request.method,
            data=request.body,
            content_type=mounts.FORM,
        ).get_environ()
        environ["HTTP_HOST"] = ""  # if the request has none
        for name, value in request.headers.items():
            if name.lower() != "transfer-encoding":  # the framework has undone it
                environ[f"HTTP_{name.upper().replace('-', '_')}"] = value
        actor = f"{request.user and request.user.name} at {request.address}"
        environ[VISIT] = Visit(
            request.user,
            self._fleet.acting_as(actor, logging.WARNING),  # which shows without any set-up
            Signatures(self._app, self._fleet.parameters),
            [*self._hosts, *request.hosts],
            self._login_url,
            request.takes_token,
        )
        return Response.from_app(self._site, environ, buffered=True)

    @cached_property
    def _fleet(self) -> Fleet:
        """Found at the first request, when the app's settings have been loaded."""
        if self._given_fleet:
            return self._given_fleet
        client = self._app.client()
        return Fleet(client.url, client.namespace)


def _site() -> flask.Flask:
    site = flask.Flask("jobpool.web")
    site.config.update(MAX_CONTENT_LENGTH=LARGEST_FORM, MAX_FORM_MEMORY_SIZE=LARGEST_FORM)
    site.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    site.jinja_env.filters.update(formats.FILTERS)
    site.jinja_env.globals.update(url=url, url_for=url_for, url_with=url_with, visit=visit)
    site.url_map.merge_slashes = False  # which would redirect with a scheme that a proxy hides
    for blueprint in views.BLUEPRINTS:
        site.register_blueprint(blueprint)
    site.before_request(_admit)
    site.after_request(_finish)
    site.register_error_handler(HTTPException, _refusal)
    site.register_error_handler(StoreUnavailable, _outage)
    return site


def _admit() -> Response | None:
    request = flask.request
    access.check_host(request, visit.hosts)
    if request.endpoint == "static":  # the page that refuses needs its style
        return None
    if visit.user is None:
        if visit.login_url and request.method == "GET" and not visit.is_refresh:
            joint = "&" if "?" in visit.login_url else "?"
            return flask.redirect(visit.login_url + joint + urlencode({"next": url_with()}))
        if visit.takes_token:
            raise Unauthorized("Open the link that `jobpool web` printed, or enter its token.")
        raise Forbidden("Sign in with an account that may see the dashboard.")
    if request.method == "POST":
        access.check_origin(request)
        if visit.user.read_only:
            raise Forbidden("Your access is read-only.")
    return None


def _finish(response: flask.Response) -> flask.Response:
    response.headers.update(access.HEADERS)
    is_static = flask.request.endpoint == "static"
    response.headers["Cache-Control"] = "no-cache" if is_static else "no-store"
    visit.forget_notice(response)
    return response


def _refusal(error: HTTPException) -> tuple[str, int]:
    titles = {401: "Sign in", 403: "Not allowed", 404: "Not found", 500: "Something went wrong"}
    status = error.code or 500
    title = titles.get(status, "That did not work")
    page = flask.render_template("error.html", title=title, text=error.description, status=status)
    return page, status


def _outage(error: StoreUnavailable) -> tuple[str, int]:
    title, text = "Redis is unavailable", redact(str(error))
    return flask.render_template("error.html", title=title, text=text, status=503), 503
