"""Files between the server and its workers, in pieces. No shared file system is assumed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray

from oarlock_engine.support.atomic import replacing
from oarlock_workers.group.handle import WorkerHandle

_CHUNK = 8 * 2**20

Wait = Callable[[list[Any], str], list[Any]]
"""From calls, and what to say if they are late, to their results."""


def send_files(folder: Path, part: str, workers: Sequence[WorkerHandle], wait: Wait) -> list[Path]:
    """Where each worker finds these files. Those on the server's node read its own; any other node gets one copy."""
    receivers = {worker.location.node: worker.actor for worker in workers if not worker.is_on_server_node}
    for path in sorted(folder.iterdir()) if receivers else ():
        with path.open("rb") as file:
            for _ in range(0, max(path.stat().st_size, 1), _CHUNK):
                piece = ray.put(file.read(_CHUNK))
                sending = [actor.receive.remote(part, path.name, piece) for actor in receivers.values()]
                wait(sending, f"{path.name} did not reach the workers")
    return [folder if worker.is_on_server_node else worker.location.folder / part for worker in workers]


def fetch_files(worker: WorkerHandle, part: str, folder: Path, wait: Wait) -> None:
    """Copy a model job's "outputs" or its "checkpoint" into `folder`, each file whole or not at all."""

    def result(reference: Any) -> Any:
        return wait([reference], f"The job's {part} did not arrive from worker {worker.rank}")[0]

    for name, size in result(worker.actor.list_files.remote(part)).items():
        folder.mkdir(exist_ok=True)
        with replacing(folder / Path(name).name) as file:
            for offset in range(0, size, _CHUNK):
                file.write(result(worker.actor.send.remote(name, offset, _CHUNK)))
