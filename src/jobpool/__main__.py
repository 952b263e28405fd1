"""`python -m jobpool`."""

from jobpool.cli import main

main(prog_name="jobpool")
