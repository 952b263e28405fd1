"""The native engine. Workers run `loop`; housekeepers run `heartbeat` and `scheduler`."""
