"""The service's figures, for Prometheus. No label names a job, so the set of series never grows."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.search import state_name
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore

_PARTS = ("data", "compute", "custom_operators", "exchange", "update", "metrics")
"""Listed here, so that no report can add a label."""


def registry(store: JobStore, dispatcher: Dispatcher) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_Service(store, dispatcher))
    ProcessCollector(registry=collectors)
    return collectors


class _Service(Collector):
    def __init__(self, store: JobStore, dispatcher: Dispatcher) -> None:
        self._store = store
        self._dispatcher = dispatcher

    def collect(self) -> Iterator[Metric]:
        dispatcher, claims, counts = self._dispatcher, self._dispatcher.claims_in_turn(), self._store.counts()
        held = self._store.existing(claim.job_id for claim in claims if claim.held)
        running = [job for job in held if job.state == pb.JOB_STATE_RUNNING]
        by_state = {state_name(state): counts.get(state, 0) for state in pb.JobState.values() if state}
        yield _labelled("oarlock_jobs", "Jobs in the store.", "state", by_state)
        yield _labelled(
            "oarlock_workers_spent", "Workers of jobs that train, by what their time goes to.", "part", _spent(running)
        )
        for name, meaning, value in (
            ("workers", "Workers that the cluster can run at once.", dispatcher.capacity),
            ("workers_free", "Workers that no job holds.", dispatcher.free_workers),
            ("workers_awaited", "Workers that waiting jobs ask for.", sum(c.workers for c in claims if not c.held)),
            ("rows_per_second", "Over running jobs.", sum(job.progress.rows_per_second for job in running)),
            ("store_room_bytes", "What the job store's disk can still take.", max(self._store.files.room(), 0)),
        ):
            yield GaugeMetricFamily(f"oarlock_{name}", meaning, value=value)


def _spent(running: list[pb.Job]) -> dict[str, float]:
    workers = dict.fromkeys(_PARTS, 0.0)
    for job in running:
        seconds = {part.name: part.value for part in job.progress.step_seconds}
        for part in _PARTS if (whole := sum(seconds.values())) else ():
            workers[part] += job.running_workers * seconds.get(part, 0) / whole
    return workers


def _labelled(name: str, meaning: str, label: str, values: dict[str, float] | dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
