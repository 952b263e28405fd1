"""What every worker runs, around its engine."""
