"""Sweeps and their trials, in the job store."""

import json
import secrets
from collections.abc import Iterable
from pathlib import Path

from oarlock_jobs.spec.environment import JobEnvironment
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.store import records
from oarlock_services.store.database import JobStore, UnknownJobError, scoped

_LARGEST_INTEGER = 2**63 - 1


def public_plan(request: pb.SweepRequest) -> pb.SweepPlan:
    """Everyone may read a sweep, and a choice may have a variable's value in it."""
    plan, redacted = pb.SweepPlan(), JobEnvironment(request.job.environment).redacted
    plan.CopyFrom(request.plan)
    for choice in (choice for varied in plan.varied for choice in varied.choices):
        if (text := redacted(choice.text)) != choice.text:
            choice.text = choice.plain.text = text
    return plan


class Sweeps:
    """It keeps nothing in memory, so any number of these may read one store."""

    def __init__(self, store: JobStore) -> None:
        self._store = store

    def sweep(self, sweep_id: str) -> pb.Sweep:
        """With its trials, as people are shown it. Raises `UnknownJobError`."""
        sweep = self.stored(sweep_id)
        self._forget_deleted_jobs([*sweep.trials, sweep.best])
        return sweep

    def stored(self, sweep_id: str) -> pb.Sweep:
        """Its trials name their jobs even if those have been deleted."""
        # One query, so that the sweep and its trials are of the same moment.
        rows = self._store.query(
            "SELECT 0, sweep FROM sweeps WHERE id = ?1 UNION ALL SELECT number, trial FROM trials WHERE sweep = ?1 "
            "ORDER BY 1",
            sweep_id,
        )
        if not rows:
            raise _unknown(sweep_id)
        sweep = pb.Sweep.FromString(rows[0][1])
        sweep.trials.extend(pb.Trial.FromString(trial) for _, trial in rows[1:])
        return sweep

    def page(self, before: int | None, size: int) -> list[tuple[int, pb.Sweep]]:
        """Sweeps with their numbers, the newest first, and without their trials."""
        limit = _LARGEST_INTEGER if before is None else min(before, _LARGEST_INTEGER)
        query = "SELECT number, sweep FROM sweeps WHERE number < ? ORDER BY number DESC LIMIT ?"
        found = [(number, pb.Sweep.FromString(sweep)) for number, sweep in self._store.query(query, limit, size)]
        self._forget_deleted_jobs([sweep.best for _, sweep in found])
        return found

    def unfinished(self) -> list[str]:
        rows = self._store.query("SELECT id FROM sweeps WHERE state = ? ORDER BY number", pb.JOB_STATE_RUNNING)
        return [sweep_id for (sweep_id,) in rows]

    def is_unfinished(self, sweep_id: str) -> bool:
        return self._store.query("SELECT state FROM sweeps WHERE id = ?", sweep_id) == [(pb.JOB_STATE_RUNNING,)]

    def request(self, sweep_id: str) -> pb.SweepRequest:
        if not (rows := self._store.query("SELECT request FROM sweeps WHERE id = ?", sweep_id)):
            raise _unknown(sweep_id)
        return pb.SweepRequest.FromString(rows[0][0])

    def with_request_id(self, request_id: str, owner: str) -> pb.Sweep | None:
        rows = self._store.query("SELECT id FROM sweeps WHERE request_id = ?", scoped(owner, request_id))
        return self.sweep(rows[0][0]) if rows else None

    def job_states(self, job_ids: Iterable[str]) -> dict[str, int]:
        """Of those that exist."""
        query = "SELECT id, state FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self._store.query(query, json.dumps(list(job_ids))))

    def add(self, request: pb.SweepRequest, plan: pb.SweepPlan, uploaded: Path, owner: str) -> pb.Sweep:
        """`plan` is the request's `public_plan`, with its defaults."""
        job = request.job
        sweep = pb.Sweep(id=secrets.token_hex(6), name=job.name, owner=owner, state=pb.JOB_STATE_RUNNING, plan=plan)
        sweep.submitted_at.GetCurrentTime()
        sweep.job.kind = job.WhichOneof("kind") or ""
        records.take_request(sweep.job, job)
        files = self._store.files.of_sweep(sweep.id)
        row = sweep.id, scoped(owner, job.request_id), sweep.state, sweep.SerializeToString()
        try:
            files.create(uploaded, job)
            self._store.write("INSERT INTO sweeps VALUES (NULL, ?, ?, ?, ?, ?)", *row, request.SerializeToString())
        except BaseException:
            files.remove()
            raise
        return sweep

    def save(self, sweep: pb.Sweep, changed: Iterable[pb.Trial]) -> None:
        """The sweep's own fields and these of its trials, all at once."""
        own = pb.Sweep()
        own.CopyFrom(sweep)
        own.ClearField("trials")
        update = "UPDATE sweeps SET state = ?, sweep = ? WHERE id = ?", (own.state, own.SerializeToString(), own.id)
        rows = [(sweep.id, trial.number, trial.SerializeToString()) for trial in changed]
        self._store.write_all([update, *(("REPLACE INTO trials VALUES (?, ?, ?)", row) for row in rows)])

    def delete(self, sweep_id: str) -> None:
        """Its files go first: that makes room on a full disk, and one that has ended needs them no more."""
        self._store.files.of_sweep(sweep_id).remove()
        statements = "DELETE FROM sweeps WHERE id = ?", "DELETE FROM trials WHERE sweep = ?"
        self._store.write_all([(statement, [sweep_id]) for statement in statements])

    def _forget_deleted_jobs(self, trials: list[pb.Trial]) -> None:
        existing = self.job_states(trial.job_id for trial in trials)
        for trial in trials:
            if trial.job_id and trial.job_id not in existing:
                trial.job_id = ""


def _unknown(sweep_id: str) -> UnknownJobError:
    return UnknownJobError(f"There is no sweep {sweep_id[:80]!r}.")
