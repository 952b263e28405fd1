"""The sweep: fail each Redis request of a job's life in turn, in each way. See docs/chaos.md."""
