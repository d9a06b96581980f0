from hypothesis import given
from hypothesis import strategies as st

from oarlock_services.scheduler import Scheduler


def queue_of(**jobs):
    scheduler = Scheduler()
    for name, (workers, priority) in jobs.items():
        scheduler.enqueue(name, workers, priority)
    return scheduler


def test_priority_comes_before_age():
    assert queue_of(old=(1, 0), new=(1, 0), urgent=(1, 5)).start_next(2) == ["urgent", "old"]


def test_small_jobs_do_not_overtake_a_large_one():
    scheduler = queue_of(first=(1, 0), large=(4, 0), small=(1, 0))
    assert scheduler.start_next(4) == ["first"]
    assert scheduler.reason_for_waiting("large", 4) == "Needs 4 of the 4 workers, and 3 are free."
    assert scheduler.reason_for_waiting("small", 4) == "Behind 1 other waiting job."
    scheduler.forget("first")
    assert scheduler.start_next(4) == ["large"]


def test_a_job_that_the_cluster_has_become_too_small_for_holds_nobody_up():
    scheduler = queue_of(large=(4, 0), small=(1, 0))
    assert scheduler.start_next(2) == ["small"]
    assert scheduler.reason_for_waiting("large", 2) == "Needs 4 workers, and the cluster now has 2."


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-1, 1)), max_size=12), st.randoms())
def test_every_job_starts_once_and_the_cluster_is_never_overbooked(jobs, random):
    scheduler = queue_of(**{str(number): job for number, job in enumerate(jobs)})
    running, finished = [], []
    while running := running + scheduler.start_next(4):
        assert sum(jobs[int(name)][0] for name in running) <= 4
        finished.append(running.pop(random.randrange(len(running))))
        scheduler.forget(finished[-1])
    assert sorted(map(int, finished)) == list(range(len(jobs)))
