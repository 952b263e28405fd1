"""The dashboard inside a Django, Flask or FastAPI app, behind that app's own login."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

import flask
from werkzeug.wrappers import Response

from jobpool.web.access import User

METHODS = ["GET", "HEAD", "POST"]
FORM = "application/x-www-form-urlencoded"

Access = Callable[..., Any]  # gives a User or None


@dataclass(frozen=True)
class Forwarded:
    """A request to the app, in the terms that all the frameworks share."""

    method: str
    scheme: str
    path: str  # in full
    page: str  # its end, below the mount
    query: str
    headers: Mapping[str, str]
    body: bytes
    address: str | None
    user: User | None
    hosts: Collection[str] = ()  # those that the app itself allows
    takes_token: bool = False  # so whoever is refused is asked for it


Respond = Callable[[Forwarded], Response]


def django_urls(respond: Respond, access: Access) -> tuple[list[Any], str, str]:
    from django.http import HttpResponse
    from django.urls import path

    def view(request: Any, page: str = "") -> Any:
        answer = respond(
            Forwarded(
                request.method,
                request.scheme,
                request.path,
                page,
                query=request.META.get("QUERY_STRING", ""),
                headers={**request.headers, "Host": request.get_host()},
                body=request.POST.urlencode().encode(),  # a middleware may have read the stream
                address=request.META.get("REMOTE_ADDR"),
                user=access(request),
                hosts=["*"],  # get_host() has applied ALLOWED_HOSTS
            )
        )
        return HttpResponse(answer.data, status=answer.status_code, headers=dict(answer.headers))

    view.csrf_exempt = True  # type: ignore[attr-defined]  # the origin check stands in
    return [path("", view, name="overview"), path("<path:page>", view)], "jobpool", "jobpool"


def flask_blueprint(respond: Respond, access: Access) -> flask.Blueprint:
    blueprint = flask.Blueprint("jobpool", __name__)

    @blueprint.route("/", methods=METHODS)
    @blueprint.route("/<path:page>", methods=METHODS)
    def dashboard(page: str = "") -> Response:
        request = flask.request
        form = urlencode(list(request.form.items(multi=True)))  # a hook may have read the stream
        return respond(
            Forwarded(
                request.method,
                request.scheme,
                request.root_path + request.path,
                page,
                query=request.query_string.decode("latin-1"),
                headers=dict(request.headers),
                body=form.encode(),
                address=request.remote_addr,
                user=access(request),
                hosts=flask.current_app.config["TRUSTED_HOSTS"] or (),
            )
        )

    return blueprint


def fastapi_router(respond: Respond, access: Access) -> Any:
    import fastapi
    from fastapi.concurrency import run_in_threadpool

    router = fastapi.APIRouter(include_in_schema=False)

    @router.api_route("/{page:path}", methods=METHODS, name="jobpool")
    async def dashboard(
        request: fastapi.Request, page: str, user: Annotated[Any, fastapi.Depends(access)]
    ) -> fastapi.Response:
        root, path = request.scope.get("root_path", ""), request.scope["path"]
        forwarded = Forwarded(
            request.method,
            request.scope["scheme"],
            root + path.removeprefix(root),
            page,
            query=request.scope["query_string"].decode("latin-1"),
            headers=request.headers,
            body=await request.body() if user else b"",
            address=request.client.host if request.client else None,
            user=user,
        )
        answer = await run_in_threadpool(respond, forwarded)
        return fastapi.Response(answer.data, answer.status_code, dict(answer.headers))

    return router
