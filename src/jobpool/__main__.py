from jobpool.cli import main

main(prog_name="jobpool")
