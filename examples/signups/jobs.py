"""One-second jobs beside jobs that take minutes. In this folder:

export JOBPOOL_REDIS=embedded
jobpool &
for n in 1 2 3 4; do jobpool enqueue jobs.build_report $n; done
jobpool enqueue jobs.sign_up '"ada@example.org"'    # starts at once
"""

import time

import jobpool

app = jobpool.App()


@app.job(queue="signup", retries=3, timeout=30)
def sign_up(address: str) -> None:
    print(f"signing up {address}")
    time.sleep(1)


@app.job(queue="low", timeout=3600)
def build_report(number: int) -> None:
    print(f"building report {number}")
    time.sleep(300)
