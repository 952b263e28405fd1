"""Where the jobs of other engines than the native one are. It outlasts the pools that say so."""

import contextlib
from urllib.parse import quote, urlsplit

import msgspec

from jobpool.config.paths import embedded_dir, embedded_socket
from jobpool.queue.client import Client, connection_pool


class Location(msgspec.Struct, frozen=True, array_like=True):
    """An engine's store. On the fleet's own server it has no URL, as each host has its own."""

    engine: str
    namespace: str
    url: str = ""  # without its password
    db: int | None = None  # on the fleet's own server, if it is another database

    @classmethod
    def of(cls, home: Client, engine: str, store: Client) -> "Location":
        (server, db), (own_server, own_db) = address(store.url), address(home.url)
        if server != own_server:
            return cls(engine, store.namespace, without_password(store.url))
        return cls(engine, store.namespace, db=None if db == own_db else db)

    def client(self, home: Client, urls: list[str]) -> Client:
        """`urls` may have one for its server, with the password."""
        if self.url:
            server, db = address(self.url)
            known = next((url for url in urls if address(url)[0] == server), None)
            return Client(_with_db(known, db) if known else self.url, self.namespace)
        return Client(home.url if self.db is None else _with_db(home.url, self.db), self.namespace)


def remember(home: Client, location: Location) -> None:
    home.call("HSET", home.keys.stores, msgspec.json.encode(location), int(home.now()))


def remembered(home: Client) -> dict[Location, int]:
    """Each with the second at which a pool last named it."""
    found = {}
    for text, second in home.hash(home.keys.stores).items():
        with contextlib.suppress(ValueError):  # a later release's
            found[msgspec.json.decode(text, type=Location)] = int(second)
    return found


def address(url: str) -> tuple[object, int]:
    """What tells a URL's server from others, and its database."""
    pool = connection_pool(url)
    options = pool.connection_kwargs
    server = getattr(pool, "service_name", None) or options.get("path")
    return server or (options.get("host"), options.get("port", 6379)), int(options.get("db") or 0)


def without_password(url: str) -> str:
    parts = urlsplit(url)
    login, _, hosts = parts.netloc.rpartition("@")
    user = f"{parts.username}@" if login and parts.username else ""
    options = [each for each in parts.query.split("&") if "password" not in each.partition("=")[0]]
    public = f"{parts.scheme}://{user}{hosts}{parts.path}?{'&'.join(options)}".rstrip("?")
    return url if embedded_dir(url) else public


def _with_db(url: str, db: int) -> str:
    if directory := embedded_dir(url):
        url = f"unix://{quote(str(embedded_socket(directory)))}"
    start, _, query = url.partition("?")
    return f"{start}?db={db}&{query}"  # redis-py takes the first, and before the path's
