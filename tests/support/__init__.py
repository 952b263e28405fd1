"""Real servers, real pools and a sample app, for the tests to drive."""

from support.server import RedisServer, free_port
from support.site import Pool, Site
from support.waiting import alive, holds_for, until

__all__ = ["Pool", "RedisServer", "Site", "alive", "free_port", "holds_for", "until"]
