"""The supervisor, stepped a second at a time with fake workers."""

import dataclasses
import math
import subprocess
import sys

import pytest

from oarlock_jobs.training.reports import Failed, Finished, Stopped
from oarlock_workers.group.supervisor import End, Pause, ReleasePeers, Stall, StopRequest, Supervisor

FINISHED = End(Finished(), is_orderly=True)
PAUSED = End(Stopped(), is_orderly=True)
MISTAKE, LOSS = Failed("It raised.", 1), Failed("It died.", 1, is_loss=True)
STALL = Stall("No step was finished within the deadline of 10 s.")


@dataclasses.dataclass
class FakeWorker:
    ends_at: float = math.inf
    outcome: object = dataclasses.field(default_factory=Finished)
    freezes_at: float = math.inf


def actions_of(*workers, is_script=False, stops=(), checkpoints=(), refuses=False, step_seconds=10, **settings):
    """Each action of the first 100 s, with its time. `stops` has the deadline of each request to stop, by its time."""
    stop, names, actions = StopRequest(), [f"Worker {rank}" for rank in range(len(workers))], []
    supervisor = Supervisor(
        names=names, is_script=is_script, started_at=0, step_seconds=step_seconds, stop=stop, **settings
    )
    for now in range(1, 101):
        if now in stops:
            stop.ask(stops[now])
        ended = {rank: worker.outcome for rank, worker in enumerate(workers) if worker.ends_at == now}
        progress = [min(now, worker.freezes_at, worker.ends_at) for worker in workers]
        for action in supervisor.step(now, ended, progress, now in checkpoints):
            actions.append((now, action))
            if isinstance(action, End | Stall):
                return actions
            if action == Pause(may_refuse=True) and refuses:
                stop.refuse()
            elif isinstance(action, Pause) and workers[0].freezes_at > now:
                for worker in workers:
                    worker.ends_at, worker.outcome = now + 2, Stopped()
    return actions


def test_a_model_job_finishes_with_its_last_worker():
    assert actions_of(FakeWorker(40), FakeWorker(30)) == [(40, FINISHED)]


@pytest.mark.parametrize("is_script", [False, True])
@pytest.mark.parametrize("failure", [MISTAKE, LOSS])
def test_a_failure_or_a_loss_ends_a_job_at_once(failure, is_script):
    assert actions_of(FakeWorker(), FakeWorker(3, failure), is_script=is_script) == [(3, End(failure))]


def test_a_model_job_stalls_only_when_no_worker_makes_progress():
    assert actions_of(FakeWorker(), FakeWorker(freezes_at=4)) == []
    assert actions_of(FakeWorker(freezes_at=7), FakeWorker(freezes_at=4)) == [(23, STALL)]
    assert actions_of(FakeWorker(freezes_at=0)) == [(16, STALL)]


def test_storing_a_checkpoint_is_progress():
    assert actions_of(FakeWorker(freezes_at=0), checkpoints=[15, 30]) == [(46, STALL)]


def test_one_frozen_replica_is_a_loss():
    frozen = Failed("Worker 1 or its script has been frozen for over the deadline of 10 s.", 1, is_loss=True)
    assert actions_of(FakeWorker(), FakeWorker(freezes_at=4), is_script=True) == [(20, End(frozen))]


def test_a_replica_that_ends_early_releases_its_peers_and_is_not_taken_for_frozen():
    assert actions_of(FakeWorker(50), FakeWorker(3), is_script=True) == [(3, ReleasePeers(1)), (50, FINISHED)]


def test_a_cancelled_model_job_has_until_its_deadline_to_checkpoint():
    assert actions_of(FakeWorker(), FakeWorker(), stops={5: 8}) == [(5, Pause(False)), (7, PAUSED)]
    assert actions_of(FakeWorker(freezes_at=1), stops={5: 8}) == [(5, Pause(False)), (9, End(Stopped()))]


def test_a_later_request_can_only_bring_the_deadline_forward():
    for stops in ({2: 12, 5: 8}, {2: 8, 5: 12}):
        assert actions_of(FakeWorker(freezes_at=1), stops=stops) == [(2, Pause(False)), (9, End(Stopped()))]


def test_a_cancelled_script_is_stopped_at_once():
    assert actions_of(FakeWorker(), is_script=True, stops={5: 8}) == [(5, End(Stopped()))]


def test_a_job_that_finishes_as_it_is_stopped_has_finished():
    assert actions_of(FakeWorker(5), stops={5: 4}) == [(5, FINISHED)]


def test_giving_way_is_bounded_only_by_the_step_deadline():
    assert actions_of(FakeWorker(), stops={5: math.inf}) == [(5, Pause(True)), (7, PAUSED)]
    assert actions_of(FakeWorker(freezes_at=1), stops={5: math.inf}) == [(5, Pause(True)), (17, STALL)]


def test_a_job_that_refuses_to_give_way_goes_on_and_can_still_be_cancelled():
    assert actions_of(FakeWorker(50), stops={5: math.inf}, refuses=True) == [(5, Pause(True)), (50, FINISHED)]
    cancelled = actions_of(FakeWorker(), stops={5: math.inf, 20: 23}, refuses=True)
    assert cancelled == [(5, Pause(True)), (20, Pause(False)), (22, PAUSED)]


def test_a_refusal_withdraws_only_a_request_that_may_be_refused():
    for deadline, is_still_asked in ((math.inf, False), (8, True)):
        (stop := StopRequest()).ask(deadline)
        stop.refuse()
        assert stop.is_asked == is_still_asked


@pytest.mark.parametrize(
    ("other", "end"), [(FakeWorker(6), 6), (FakeWorker(6, Failed("Later.", 0)), 6), (FakeWorker(), 13)]
)
def test_with_a_grace_the_others_may_end_by_themselves_and_the_first_failure_counts(other, end):
    actions = actions_of(other, FakeWorker(3, MISTAKE), is_script=True, failure_grace=10)
    assert actions == [(3, ReleasePeers(1)), (end, End(MISTAKE))]


def test_with_no_deadline_a_script_may_stay_frozen():
    assert actions_of(FakeWorker(90, freezes_at=0), is_script=True, step_seconds=math.inf) == [(90, FINISHED)]


def test_it_loads_no_ray():
    check = f"import sys, {Supervisor.__module__}; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=60)
