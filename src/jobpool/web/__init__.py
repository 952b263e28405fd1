"""The dashboard. It needs the extra `jobpool[web]`."""

from jobpool.web.access import User
from jobpool.web.dashboard import Dashboard

__all__ = ["Dashboard", "User"]
