"""The native engine. Workers run `loop`; housekeepers run `steward` and `upkeep`."""
