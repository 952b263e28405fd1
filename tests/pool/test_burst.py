import rq


def test_a_burst_runs_the_jobs_of_groups_whose_range_begins_at_0(site):
    site.config("reports: 0..4\nmail: 0..4\noff_duty: 0\nsettings: {groups: {mail: {engine: rq}}}")
    mail = rq.Queue("mail", connection=site.redis)
    for number in range(5):
        site.push("note", number, queue="reports")
        mail.enqueue("os.getpid")
    site.push("note", "never", queue="off_duty")
    site.run("--burst")
    assert sorted(site.values("note")) == [0, 1, 2, 3, 4]
    assert mail.finished_job_registry.count == 5
