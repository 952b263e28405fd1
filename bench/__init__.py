"""jobpool's benchmarks: `python -m bench --help`.

`runner` starts one private Redis and runs each trial in a fresh process (`trial`). That process
is the producer: it starts a `pool` of one of the `contenders`, sends it the jobs of `work`, and
reads from the `ledger` what they did. What is measured is in `suites`; `report` writes it down.
"""
