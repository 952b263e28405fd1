"""`jobpool web`."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
from urllib.parse import urlencode

import click

from jobpool.cli.common import selects_pool
from jobpool.cli.target import Target
from jobpool.config import redact, values
from jobpool.config.errors import located
from jobpool.daemon.options import Selection
from jobpool.pool.control import Refused
from jobpool.queue.app import App

DEFAULT_BIND = "127.0.0.1:9395"


@click.command()
@selects_pool
@click.option(
    "--bind", default=DEFAULT_BIND, show_default=True, metavar="HOST:PORT", help="Where to listen."
)
@click.option(
    "--host", "hosts", multiple=True, metavar="NAME", help="Answer to this name too. Repeatable."
)
def web(selection: Selection, bind: str, hosts: tuple[str, ...]) -> None:
    """Serve the dashboard, and print a link with its token.

    JOBPOOL_WEB_TOKEN sets the token, and JOBPOOL_WEB_READ_TOKEN one that can only look.
    """
    try:
        from jobpool.web import Dashboard, User, standalone
    except ModuleNotFoundError as error:
        raise Refused(f"the dashboard needs the extra jobpool[web]: {error}", status=2) from None

    token = os.environ.get("JOBPOOL_WEB_TOKEN", "").strip() or secrets.token_urlsafe(24)
    users = {token: User("token holder")}
    if read_token := os.environ.get("JOBPOOL_WEB_READ_TOKEN", "").strip():
        if read_token == token:
            raise Refused("JOBPOOL_WEB_READ_TOKEN must differ from JOBPOOL_WEB_TOKEN", status=2)
        users[read_token] = User("token holder", read_only=True)

    host, port = _address(bind)
    target = Target(selection)
    dashboard = Dashboard(_app(target), fleet=target.fleet)
    listener = _listen(host, port)
    port = listener.getsockname()[1]
    logging.basicConfig(format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for each, user in users.items():
        label = "Read-only" if user.read_only else "Dashboard"
        click.echo(f"{label}: http://{_in_link(host)}:{port}/?{urlencode({'token': each})}")
    with contextlib.suppress(KeyboardInterrupt):  # a second one, while the server ends
        standalone.serve(standalone.TokenGate(dashboard, users, [host, *hosts], port), listener)


def _address(bind: str) -> tuple[str, int]:
    """As the `http` setting takes it, and with port 0 for any that is free."""
    any_port = bind.rpartition(":")[2] == "0"
    with located("--bind"):
        host, port = values.address(f"{bind[:-1]}1" if any_port else bind)
    return host, 0 if any_port else port


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Refused(f"cannot listen on {host}:{port}: {error.strerror}; see --bind") from None


def _in_link(host: str) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host


def _app(target: Target) -> App | None:
    """It names jobs' parameters before a pool has, so a broken release does not stop us."""
    try:
        app = target.app
        if celery := sys.modules.get("celery"):  # whose tasks only a worker would import
            with contextlib.redirect_stdout(sys.stderr):
                celery.current_app.loader.import_default_modules()
        return app
    except Exception as error:
        click.echo(f"jobpool: {redact(str(error))}; going on without it", err=True)
        return None
