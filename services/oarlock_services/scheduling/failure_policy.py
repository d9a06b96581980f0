"""What becomes of a job when an attempt at it ends. It only decides, and the dispatcher acts."""

import dataclasses
from typing import NamedTuple

from oarlock_jobs.training.reports import Failed, Finished, Outcome, Stopped
from oarlock_proto.v1 import training_pb2 as pb

_SCRIPT_CUT_OFF = "The server stopped while the script was running. `oarlock resume` starts it again among its files."


@dataclasses.dataclass(kw_only=True)
class AttemptHistory:
    has_started: bool = False
    has_checkpointed: bool = False
    """At a later position than before: an attempt that starts from a checkpoint may write that one again. For a
    script, it has finished a later epoch, or has stored files and was not ended for its use of memory.
    """
    is_cancelled: bool = False
    cancel_reason: str = ""
    pause_reason: str = "The cluster shrank while its workers were being placed."


class NextState(NamedTuple):
    state: pb.JobState
    detail: str = ""
    failure: Failed | None = None
    losses: int = 0
    """Of a job that is queued again: its attempts that were lost since its last new checkpoint."""


def decide(outcome: Outcome, attempt: AttemptHistory, *, can_pause: bool, losses: int, retries: int) -> NextState:
    # A script's side effects are its own, so one that has begun is never run again unasked.
    may_restart = can_pause or not attempt.has_started
    losses = 0 if attempt.has_checkpointed else losses
    if isinstance(outcome, Finished):
        return NextState(pb.JOB_STATE_SUCCEEDED)
    if attempt.is_cancelled:
        remark = outcome.remark if isinstance(outcome, Stopped) else ""
        return NextState(pb.JOB_STATE_CANCELLED, f"{attempt.cancel_reason} {remark}".strip())
    if isinstance(outcome, Stopped):
        if may_restart:
            return NextState(pb.JOB_STATE_QUEUED, attempt.pause_reason, losses=losses)
        outcome = Failed(f"{_SCRIPT_CUT_OFF} {outcome.remark}".rstrip())
    elif outcome.is_loss and may_restart:
        if losses < retries:
            detail = f"{_headline(outcome)} Retry {losses + 1} of {retries}."
            return NextState(pb.JOB_STATE_QUEUED, detail, losses=losses + 1)
        tries = f" It was tried {losses + 1} times without reaching a new checkpoint." if losses else ""
        outcome = dataclasses.replace(outcome, message=outcome.message + tries)
    return NextState(pb.JOB_STATE_FAILED, _headline(outcome), outcome)


def was_cut_off(job: pb.Job) -> bool:
    """Whether it failed only because the server stopped."""
    return job.failure.message.startswith(_SCRIPT_CUT_OFF)


def _headline(failure: Failed) -> str:
    return failure.message.partition("\n")[0][:300]
