"""Testing an application's jobs, on a private Redis and in the test's own thread."""

from jobpool.testing.queue import EnqueuedJob, Queue, isolated

__all__ = ["EnqueuedJob", "Queue", "isolated"]
