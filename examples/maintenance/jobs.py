"""A job every minute that takes a bounded batch, however many pools run it. In this folder:

python jobs.py    # makes accounts.db
export JOBPOOL_REDIS=embedded
jobpool --appname one &
jobpool --appname two &
"""

import sqlite3
import time
from contextlib import closing

import jobpool

BATCH = 100
SECONDS_AN_ACCOUNT = 0.001

app = jobpool.App()


# The timeout is shorter than the period, so that an overrun costs no tick.
@app.cron("* * * * *", queue="maintenance", timeout=50)
def check_accounts() -> None:
    with closing(sqlite3.connect("accounts.db")) as db, db:
        longest_unchecked = "SELECT id FROM accounts ORDER BY checked_at, id LIMIT ?"
        accounts = [account for (account,) in db.execute(longest_unchecked, [BATCH])]
        for account in accounts:
            time.sleep(SECONDS_AN_ACCOUNT)  # where the work would be
            db.execute("UPDATE accounts SET checked_at = ? WHERE id = ?", [time.time(), account])
    print(f"checked accounts {accounts[0]} to {accounts[-1]}")


if __name__ == "__main__":
    with closing(sqlite3.connect("accounts.db")) as db, db:
        db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, checked_at REAL DEFAULT 0)")
        db.executemany("INSERT INTO accounts (id) VALUES (?)", [(n,) for n in range(1, 10_001)])
