import json

from support import until
from support.proxy import Proxy


def test_a_silent_store_hides_no_other(site, new_server):
    with Proxy(new_server().start()) as far:
        site.config(f"""
            default: 0
            legacy: 1
            settings: {{groups: {{legacy: {{engine: rq, rq: {{url: "{far.url}"}}}}}}}}
        """)
        site.start()
        site.push("note")
        far.silence()

        def status_in_trouble():
            status = json.loads(site.run("status", "--json").stdout)
            return status["problems"] and status

        status = until(status_in_trouble)
    assert ["the rq queues are out of reach" in each for each in status["problems"]] == [True]
    assert [(queue["name"], queue["waiting"]) for queue in status["queues"]] == [("default", 1)]
