import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_services.scheduling.scheduler import Claim, Scheduler


class Queue(Scheduler):
    def __init__(self, capacity, limits=None):
        super().__init__()
        self.capacity, self.limits = capacity, limits or {}
        self._tickets = itertools.count()

    def add(self, name, workers, priority=0, least=None, script=False, owner=""):
        sizes = {"owner": owner, "workers": workers, "min_workers": least or workers}
        self.enqueue(Claim(job_id=name, priority=priority, ticket=next(self._tickets), can_pause=not script, **sizes))
        return self

    def step(self):
        decisions = self.decide(self.capacity, self.limits)
        return decisions.start, list(decisions.pause)

    def reason(self, name):
        return self.claims[name].reason


def test_priority_comes_before_age():
    assert Queue(2).add("old", 1).add("new", 1).add("urgent", 1, 5).step() == ({"urgent": 1, "old": 1}, [])


def test_a_small_job_fills_a_gap_and_gives_it_back():
    queue = Queue(4).add("first", 2).add("large", 4).add("small", 1).add("next", 2)
    assert queue.step() == ({"first": 2, "small": 1}, [])
    assert queue.reason("large") == "Needs 4 workers, and 2 are free."
    assert queue.reason("next") == "Behind 1 other waiting job."
    queue.forget("first")
    assert queue.step() == ({}, ["small"])
    assert "reach a checkpoint" in queue.reason("large")
    assert queue.step() == ({}, [])
    queue.requeue("small")
    assert queue.step() == ({"large": 4}, [])


def test_a_script_overtakes_only_on_workers_that_will_not_be_needed():
    queue = Queue(8).add("first", 5).add("large", 6).add("a", 2, script=True).add("b", 1, script=True)
    assert queue.step() == ({"first": 5, "a": 2}, [])
    assert queue.step() == ({}, [])
    queue.forget("first")
    assert queue.step() == ({"large": 6}, [])


def test_a_higher_priority_preempts_as_little_as_it_can_and_never_a_script():
    queue = Queue(6).add("script", 2, script=True).add("old", 1).add("wide", 2).add("young", 1)
    queue.step()
    assert queue.add("huge", 5, 9).step() == ({}, [])
    assert queue.add("urgent", 1, 5).step() == ({}, ["young"])
    assert queue.add("other", 2, 5).step() == ({}, ["wide"])


def test_an_elastic_job_shrinks_and_grows_ahead_of_later_jobs():
    queue = Queue(2).add("elastic", 4, least=1)
    assert queue.step() == ({"elastic": 2}, [])
    queue.add("later", 1).capacity = 3
    assert queue.step() == ({}, ["elastic"])
    assert queue.step() == ({}, [])
    queue.requeue("elastic")
    assert queue.step() == ({"elastic": 3}, [])


def test_a_job_that_the_cluster_has_become_too_small_for_holds_nobody_up():
    queue = Queue(2).add("large", 4).add("small", 1, script=True)
    assert queue.step() == ({"small": 1}, [])
    assert queue.reason("large") == "Needs 4 workers, and the cluster now has 2."


def test_users_take_turns_on_one_worker_whoever_queued_first():
    queue, order = Queue(1), []
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        queue.add(name, 1, script=True, owner=name[0])
    while started := queue.step()[0]:
        order += started
        queue.forget(order[-1])
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_a_user_who_has_every_worker_gives_up_a_fair_share_but_not_to_a_lower_priority():
    queue = Queue(4)
    for number in range(6):
        queue.add(f"a{number}", 1, owner="a")
    assert len(settle(queue)) == 4
    for number in range(6):
        queue.add(f"b{number}", 1, owner="b").add(f"c{number}", 1, -1, owner="c")
    assert {claim.job_id for claim in settle(queue)} == {"a0", "a1", "b0", "b1"}


def test_a_limit_holds_up_only_its_owner_whose_urgent_job_still_goes_first():
    queue = (
        Queue(8, {"a": 3}).add("elastic", 4, least=1, owner="a").add("next", 1, owner="a").add("other", 5, owner="b")
    )
    assert queue.step() == ({"elastic": 3, "other": 5}, [])
    assert queue.reason("next") == "a may hold 3 workers at a time."
    queue.forget("other")
    assert queue.add("urgent", 2, 1, owner="a").step() == ({}, ["elastic"])
    assert {claim.job_id: claim.held for claim in settle(queue)} == {"urgent": 2, "elastic": 1}


JOBS = st.tuples(st.integers(1, 4), st.integers(-1, 1), st.integers(1, 4), st.booleans())


def add(queue, name, workers, priority, least, script, owner=""):
    queue.add(name, workers, priority, None if script else min(least, workers), script, owner)


def settle(queue):
    """Let every job that is asked to pause do so. It must come to rest, or jobs would pause for ever."""
    for _ in range(30):
        queue.step()
        assert queue.busy_workers <= queue.capacity
        for owner, limit in queue.limits.items():
            assert sum(claim.held for claim in queue.claims.values() if claim.owner == owner) <= limit
        leaving = [claim for claim in queue.claims.values() if claim.is_leaving]
        assert all(claim.can_pause for claim in leaving)
        if not leaving:
            return [claim for claim in queue.claims.values() if claim.held]
        queue.requeue(leaving[0].job_id)
    raise AssertionError("Jobs go on pausing.")


@settings(max_examples=300)
@given(
    st.lists(st.tuples(JOBS, st.sampled_from("abc")), max_size=12), st.integers(4, 7), st.randoms(use_true_random=False)
)
def test_every_job_ends_and_neither_the_cluster_nor_a_limit_is_overbooked(jobs, capacity, random):
    queue = Queue(capacity, {"a": 4})
    for number, (job, owner) in enumerate(jobs):
        add(queue, str(number), *job, owner)
        settle(queue)
    while running := settle(queue):
        assert all(claim.min_workers <= claim.held <= claim.workers for claim in running)
        queue.forget(random.choice(running).job_id)
    assert not queue.claims


@settings(max_examples=150)
@given(st.integers(1, 4), st.booleans(), st.lists(JOBS, min_size=2, max_size=20))
def test_a_job_starts_once_those_before_it_have_ended_whatever_came_after(workers, script, later):
    queue = Queue(4).add("first", 2).add("second", 1).add("large", workers, script=script)
    for number, (size, _, least, is_script) in enumerate(later):
        add(queue, str(number), size, 0, least, is_script)
        settle(queue)
    for name in ("first", "second"):
        queue.forget(name)
        settle(queue)
    assert queue.claims["large"].held == workers


def test_the_reason_for_a_single_worker_reads_well():
    queue = Queue(1).add("first", 1).add("second", 1)
    queue.step()
    assert queue.reason("second") == "Needs 1 worker, and none is free."
