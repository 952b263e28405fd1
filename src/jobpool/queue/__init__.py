"""The native queue: what is stored in Redis, and the Python interface that producers use."""
