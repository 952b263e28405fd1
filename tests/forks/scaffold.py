# ruff: noqa: F821  (this is appended to the sample app and a list of CASES)
import importlib
import traceback

import redis

MODULES = {name: importlib.import_module(f"case_{name}") for name in CASES}


@app.job
def use_all(gate):
    hold(gate)
    results = {}
    for name, module in MODULES.items():
        record("using", name)  # names one that hangs
        try:
            results[name] = module.use()
        except Exception:
            results[name] = traceback.format_exc()
    record("used", gate, results=results)


def loop(worker):
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    worker.ready()
    while worker.proceed():
        if payload := client.lpop("resque:queue:default"):
            use_all(*json.loads(payload)["args"])
        else:
            worker.wait(0.02)
