"""What workers run: the native queue, RQ, or a loop of the user's."""
