"""The processes of a pool, whatever their engine: one folder each, and here what they share."""
