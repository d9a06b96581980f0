import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_services.scheduling.scheduler import Claim, Scheduler


class Queue(Scheduler):
    def __init__(self, capacity):
        super().__init__()
        self.capacity = capacity
        self._tickets = itertools.count()

    def add(self, name, workers, priority=0, least=None, script=False):
        sizes = {"workers": workers, "min_workers": least or workers}
        self.enqueue(Claim(job_id=name, priority=priority, ticket=next(self._tickets), can_pause=not script, **sizes))
        return self

    def step(self):
        decisions = self.decide(self.capacity)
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


JOBS = st.tuples(st.integers(1, 4), st.integers(-1, 1), st.integers(1, 4), st.booleans())


def add(queue, name, workers, priority, least, script):
    queue.add(name, workers, priority, None if script else min(least, workers), script)


def settle(queue):
    """Let every job that is asked to pause do so. It must come to rest, or jobs would pause for ever."""
    for _ in range(30):
        queue.step()
        assert queue.busy_workers <= queue.capacity
        leaving = [claim for claim in queue.claims.values() if claim.is_leaving]
        assert all(claim.can_pause for claim in leaving)
        if not leaving:
            return [claim for claim in queue.claims.values() if claim.held]
        queue.requeue(leaving[0].job_id)
    raise AssertionError("Jobs go on pausing.")


@settings(max_examples=150)
@given(st.lists(JOBS, max_size=12), st.randoms(use_true_random=False))
def test_every_job_ends_and_the_cluster_is_never_overbooked(jobs, random):
    queue = Queue(4)
    for number, job in enumerate(jobs):
        add(queue, str(number), *job)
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
