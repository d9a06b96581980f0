"""What becomes of a job after each way that an attempt can end."""

import pytest

from oarlock_jobs.training.reports import Failed, Finished, Stopped
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.scheduling.failure_policy import AttemptHistory, decide

LOSS = Failed("It died.\nMore.", 1, "Its stack.", is_loss=True)
MISTAKE = Failed("It raised.", 1)
CUT_OFF = "The server stopped while the script was running. `oarlock resume` starts it again among its files."


def after(outcome, is_script=False, losses=0, retries=2, **history):
    history = AttemptHistory(**{"has_started": True, "pause_reason": "Giving way."} | history)
    return decide(outcome, history, can_pause=not is_script, losses=losses, retries=retries)


@pytest.mark.parametrize(
    ("outcome", "given", "state", "detail", "losses"),
    [
        (Finished(), {}, "SUCCEEDED", "", 0),
        (Finished(), {"is_cancelled": True}, "SUCCEEDED", "", 0),
        (Stopped("Files are left."), {"is_cancelled": True, "is_script": True}, "CANCELLED", "Files are left.", 0),
        (LOSS, {"is_cancelled": True}, "CANCELLED", "", 0),
        (Stopped(), {"losses": 2}, "QUEUED", "Giving way.", 2),
        (Stopped(), {"losses": 2, "has_checkpointed": True}, "QUEUED", "Giving way.", 0),
        (Stopped(), {"is_script": True, "has_started": False}, "QUEUED", "Giving way.", 0),
        (Stopped(), {"is_script": True}, "FAILED", CUT_OFF, 0),
        (Stopped("Files are left."), {"is_script": True}, "FAILED", f"{CUT_OFF} Files are left.", 0),
        (MISTAKE, {}, "FAILED", "It raised.", 0),
        (LOSS, {"losses": 1}, "QUEUED", "It died. Retry 2 of 2.", 2),
        (LOSS, {"losses": 2}, "FAILED", "It died.", 0),
        (LOSS, {"losses": 2, "has_checkpointed": True}, "QUEUED", "It died. Retry 1 of 2.", 1),
        (LOSS, {"is_script": True}, "FAILED", "It died.", 0),
        (LOSS, {"is_script": True, "has_started": False}, "QUEUED", "It died. Retry 1 of 2.", 1),
    ],
)
def test_the_next_state(outcome, given, state, detail, losses):
    decision = after(outcome, **given)
    assert (decision.state, decision.detail, decision.losses) == (getattr(pb, f"JOB_STATE_{state}"), detail, losses)
    assert (decision.failure is not None) == (state == "FAILED")


def test_a_job_that_runs_out_of_retries_says_how_often_it_was_tried():
    message = "It died.\nMore. It was tried 3 times without reaching a new checkpoint."
    assert after(LOSS, losses=2).failure == Failed(message, 1, "Its stack.", is_loss=True)
    assert after(LOSS, retries=0).failure == LOSS
