"""The manager's pure decisions."""

from collections import Counter

from hypothesis import given, seed
from hypothesis import strategies as st

from jobpool.pool.manager.reconcile import Member, backoff, reconcile
from jobpool.pool.worker_state import State

GROUPS = st.sampled_from("abc")
WANTED = st.dictionaries(GROUPS, st.integers(0, 6))
MEMBERS = st.lists(st.tuples(GROUPS, st.sampled_from(State)), max_size=20).map(
    lambda workers: [Member(pid, *worker) for pid, worker in enumerate(workers)]
)


def carried_out(wanted, members):
    plan = reconcile(wanted, members)
    forked = [Member(-1, group, State.STARTING) for group in Counter(plan.missing).elements()]
    return [member for member in members if member.pid not in plan.surplus] + forked


@seed(1)
@given(WANTED, MEMBERS)
def test_one_plan_reaches_the_counts_and_leaves_nothing_to_do(wanted, members):
    after = carried_out(wanted, members)
    assert Counter(member.group for member in after) == +Counter(wanted)
    assert reconcile(wanted, after) == ({}, [])


@seed(2)
@given(WANTED, MEMBERS)
def test_a_busy_worker_goes_only_if_the_busy_alone_are_too_many(wanted, members):
    busy = Counter(member.group for member in members if member.state == State.BUSY)
    surplus = reconcile(wanted, members).surplus
    for member in members:
        over = busy[member.group] > wanted.get(member.group, 0)
        if over or member.state == State.BUSY:
            assert (member.pid in surplus) == over


@seed(3)
@given(WANTED, MEMBERS)
def test_a_group_within_its_count_loses_nobody(wanted, members):
    sizes, surplus = Counter(m.group for m in members), reconcile(wanted, members).surplus
    assert all(sizes[m.group] > wanted.get(m.group, 0) for m in members if m.pid in surplus)


def test_backoff_doubles_to_a_cap_and_never_gives_up():
    assert [backoff(n) for n in (1, 2, 3, 4, 9, 10**6)] == [0, 0.1, 0.2, 0.4, 10, 10]
