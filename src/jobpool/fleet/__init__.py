"""Seeing and steering all pools, queues and jobs on a Redis, with no running pool and no app."""

from jobpool.fleet.fleet import Fleet
from jobpool.fleet.types import (
    Changed,
    Counts,
    FailureGroup,
    Filter,
    JobDetail,
    JobRow,
    Page,
    Pauses,
    Queue,
    Schedule,
    Why,
)

__all__ = [
    "Changed",
    "Counts",
    "FailureGroup",
    "Filter",
    "Fleet",
    "JobDetail",
    "JobRow",
    "Page",
    "Pauses",
    "Queue",
    "Schedule",
    "Why",
]
