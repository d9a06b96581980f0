"""Sums over the threads and processes of this host, which meet in a temporary folder."""

import os
import secrets
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from cupy._devices import this_thread, visible_cards
from cupy._memory import poison, view_at
from cupy._streams import stream_at, submit
from cupy.simulation import HazardError

__all__ = ["NCCL_FLOAT32", "NCCL_FLOAT64", "NCCL_SUM", "NcclCommunicator", "NcclError", "available"]
__all__ += ["get_unique_id", "get_version"]

available = True
NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 7, 8
_DTYPES = {NCCL_FLOAT32: np.float32, NCCL_FLOAT64: np.float64}
_ID_BYTES = 128
_STATUSES = {
    4: "NCCL_ERROR_INVALID_ARGUMENT: invalid argument",
    5: "NCCL_ERROR_INVALID_USAGE: ranks share a GPU (see SIMULATED_GPUS), or disagree on their number",
}


class NcclError(RuntimeError):
    def __init__(self, status):
        super().__init__(_STATUSES[status])
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


def get_version():
    return 22705


def get_unique_id():
    return secrets.token_bytes(_ID_BYTES)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        if not isinstance(commId, bytes):
            raise TypeError(f"`commId` must be bytes, not {type(commId).__name__}.")
        if len(commId) != _ID_BYTES or not 0 <= rank < ndev:
            raise NcclError(4)
        self._ranks, self._rank, self._device_id = ndev, rank, this_thread.device
        self._folder = Path(tempfile.gettempdir()) / f"simulated-nccl-{commId[:16].hex()}"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._round = 0
        self._is_closed = threading.Event()
        self._leave = weakref.finalize(self, _leave, self._folder, rank, ndev)
        members = self._gather(f"{ndev} {visible_cards()[self._device_id]}".encode())
        sizes, cards = zip(*map(bytes.split, members))
        if len(set(sizes)) > 1 or len(set(cards)) < ndev:
            self.abort()
            raise NcclError(5)

    def _gather(self, content):
        """What every rank gave in this round, or None after an abort. As in NCCL, a peer's death wakes nobody."""
        self._round += 1
        paths = [self._folder / f"{self._round}-{rank}" for rank in range(self._ranks)]
        partial = paths[self._rank].with_suffix(".partial")
        try:
            partial.write_bytes(content)
            os.replace(partial, paths[self._rank])
            pause = 1e-4
            while not all(path.exists() for path in paths):
                if self._is_closed.wait(pause):
                    return None
                pause = min(1.5 * pause, 0.01)
            # Whoever has written this round has finished reading the last.
            (self._folder / f"{self._round - 1}-{self._rank}").unlink(missing_ok=True)
            return [path.read_bytes() for path in paths]
        except FileNotFoundError:
            if self._is_closed.is_set():
                return None
            raise

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self.check_async_error()
        if datatype not in _DTYPES or op != NCCL_SUM:
            raise NcclError(4)
        if this_thread.device != self._device_id:
            raise HazardError(f"The communicator is of device {self._device_id}, but {this_thread.device} is current.")
        if not count:
            return
        source_block, source = view_at(sendbuf, [count], [1], _DTYPES[datatype], "NCCL's sendbuf")
        target_block, target = view_at(recvbuf, [count], [1], _DTYPES[datatype], "NCCL's recvbuf")

        def reduce():
            parts = self._gather(source.tobytes() + bytes([datatype]))
            if parts is None:
                # A real call has long since returned by now, so an abort raises nothing and leaves garbage.
                poison(target)
            elif len({(len(part), part[-1]) for part in parts}) > 1:
                raise HazardError("The ranks gave allReduce different counts or types.")
            else:
                target[...] = sum(np.frombuffer(part, source.dtype, count) for part in parts)

        submit(reduce, [source_block, target_block], stream_at(stream))
        stream_at(stream)._queue.run_soon()

    def check_async_error(self):
        if self._is_closed.is_set():
            raise NcclError(4)

    def abort(self):
        self._is_closed.set()
        self._leave()

    def destroy(self):
        self.abort()

    def rank_id(self):
        return self._rank

    def size(self):
        return self._ranks


def _leave(folder, rank, ranks):
    (folder / f"left-{rank}").touch()
    if all((folder / f"left-{other}").exists() for other in range(ranks)):
        shutil.rmtree(folder, ignore_errors=True)
