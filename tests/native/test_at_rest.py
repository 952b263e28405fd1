"""What a pool asks of Redis once its jobs are done."""

from native.rig import await_calm

from support import until


def test_the_readmes_pool_rests_on_few_connections_and_swaps_within_twenty(site):
    site.config('mail: 1\n"mail,default,low": 4')
    site.start()
    for round in range(2):  # so that each worker has waited for a job
        for n in range(4):
            site.hold(f"{round}{n}")
        for n in range(4):
            site.open(f"{round}{n}")
        await_calm(site)
    until(lambda: site.redis.info("clients")["connected_clients"] - 1 <= 12)

    site.redis.config_set("maxclients", 20)
    site.run("swap")
    site.push("note", "after", queue="low")
    site.await_event("note", "after")
