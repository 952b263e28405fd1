"""Reads pool.yml, JOBPOOL_* variables and flags into plain, frozen values.

Every command and every producer imports this package, so YAML is imported only to read a file.
"""

from jobpool.config.counts import Count, parse_count, parse_counts
from jobpool.config.errors import ConfigError, redact
from jobpool.config.loading import Config, find_redis, load
from jobpool.config.queue_list import QueueList
from jobpool.config.settings import DEFAULT_NAMESPACE, GroupSettings, Settings, default_redis

__all__ = [
    "DEFAULT_NAMESPACE",
    "Config",
    "ConfigError",
    "Count",
    "GroupSettings",
    "QueueList",
    "Settings",
    "default_redis",
    "find_redis",
    "load",
    "parse_count",
    "parse_counts",
    "redact",
]
