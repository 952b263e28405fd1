"""RQ's jobs, read from its keys without RQ: a job's `data` is a pickle, and is never fetched."""
