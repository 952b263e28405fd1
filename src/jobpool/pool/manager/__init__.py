"""What the manager runs. It has one thread, and never waits on a store."""
