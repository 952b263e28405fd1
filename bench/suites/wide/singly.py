"""The benchmark's app with prefetch turned off, as the baseline of features that cost a claim."""

from bench.suites.wide.app import app
from jobpool.engines.claiming import prefetch

__all__ = ["app"]

prefetch.LARGEST_PREFETCH = 1
