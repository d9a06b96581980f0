"""Changing a job or a sweep on a caller's behalf. The protocol's calls and the dashboard both come here."""

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc import access
from oarlock_services.rpc.intake import Intake
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore
from oarlock_services.sweeps.sweeper import Sweeper


class JobControl:
    def __init__(self, store: JobStore, dispatcher: Dispatcher, intake: Intake, sweeper: Sweeper) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._intake = intake
        self._sweeper = sweeper

    def cancel(self, caller: pb.User, job_id: str, wait: bool = True) -> None:
        self._own_job(caller, job_id)
        self._dispatcher.cancel(job_id, wait=wait)

    def resume(self, caller: pb.User, changes: pb.ResumeJobRequest) -> None:
        self._sweeper.take_note(self._own_job(caller, changes.job_id))
        self._intake.resume(changes)

    def delete(self, caller: pb.User, job_id: str) -> None:
        self._sweeper.take_note(self._own_job(caller, job_id))
        self._dispatcher.delete(job_id)

    def cancel_sweep(self, caller: pb.User, sweep_id: str, wait: bool = True) -> None:
        self._require_own_sweep(caller, sweep_id)
        self._sweeper.cancel(sweep_id, wait)

    def delete_sweep(self, caller: pb.User, sweep_id: str, keep_jobs: bool) -> None:
        self._require_own_sweep(caller, sweep_id)
        self._sweeper.delete(sweep_id, keep_jobs)

    def _own_job(self, caller: pb.User, job_id: str) -> pb.Job:
        job = self._store.job(job_id)
        access.require_owner(caller, job.owner, f"Job {job.id}")
        return job

    def _require_own_sweep(self, caller: pb.User, sweep_id: str) -> None:
        sweep = self._sweeper.sweeps.stored(sweep_id)
        access.require_owner(caller, sweep.owner, f"Sweep {sweep.id}")
