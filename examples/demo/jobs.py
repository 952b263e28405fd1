"""The app that `make demo` runs."""

import os
import time

import jobpool

app = jobpool.App()


@app.job(queue="signup", keep_result=60)
def welcome(name: str) -> str:
    return f"worker {os.getpid()} welcomed {name}"


@app.job(queue="reports", keep_result=60)
def report(month: str) -> str:
    time.sleep(2)
    return f"worker {os.getpid()} finished the report for {month}"
