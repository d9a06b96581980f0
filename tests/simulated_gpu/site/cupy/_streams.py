"""Streams, events and graphs."""

import collections
import functools
import itertools
import time
import weakref

from cupy import simulation
from cupy._devices import MULTIPROCESSORS, CUDARuntimeError, capacity, require_device, this_thread, visible_cards
from cupy._memory import bytes_in_use
from cupy._queues import Queue
from cupy.simulation import HazardError

_handles = itertools.count(0x1000, 0x10)
_streams = weakref.WeakValueDictionary()
_queues = collections.defaultdict(functools.partial(collections.defaultdict, Queue))
"""By device, and then by stream. Blocking streams share the default one's, since they take turns with it."""


class Graph:
    def __init__(self):
        self._works = []
        self._blocks = set()
        self._streams = []
        self._is_invalidated = False
        self._device_id = this_thread.device

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        if stream._capture is not None:
            raise CUDARuntimeError(900)
        if this_thread.device != self._device_id:
            raise HazardError(f"A graph of device {self._device_id} was launched on device {this_thread.device}.")
        if not all(block.is_reserved() for block in self._blocks):
            raise HazardError(
                "The graph uses memory that has been freed since its capture. "
                "Keep its arrays, and capture temporaries in a MemoryPool that lives as long as it does."
            )
        simulation.graph_launches += 1
        stream._queue.add(lambda: [work() for work in self._works])


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(_handles)
        self.device_id = -1 if null else this_thread.device
        self._capture = None
        self._is_blocking = not non_blocking
        _streams.setdefault(self.ptr, self)

    @property
    def _queue(self):
        return _queues[self.device_id if self.ptr else this_thread.device][0 if self._is_blocking else self.ptr]

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        this_thread.outer_streams.append((this_thread.device, get_current_stream()))
        return self.use()

    def __exit__(self, *exception):
        device, outer = this_thread.outer_streams.pop()
        this_thread.streams[device] = outer

    def use(self):
        self._require_current_device()
        this_thread.streams[this_thread.device] = self
        return self

    @property
    def done(self):
        self._refuse_in_capture()
        self._queue.wait()
        return True

    def synchronize(self):
        self._refuse_in_capture()
        if self.ptr:
            simulation.side_stream_stalls += 1
        else:
            simulation.stalls += 1
        self._queue.wait()

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        if event._capture is None:
            self._queue.add(event._wait)
        elif event._capture._streams and self._capture is None:
            self._join(event._capture)

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("The default stream cannot be captured.")
        if self._capture is not None:
            raise CUDARuntimeError(401)
        self._join(Graph())

    def end_capture(self):
        graph = self._capture
        if graph is None:
            raise CUDARuntimeError(401)
        while graph._streams:
            graph._streams.pop()._capture = None
        if graph._is_invalidated:
            raise CUDARuntimeError(901)
        return graph

    def is_capturing(self):
        if self._capture is not None and self._capture._is_invalidated:
            raise RuntimeError("An error has invalidated this stream's capture.")
        return self._capture is not None

    def _join(self, graph):
        self._capture = graph
        graph._streams.append(self)

    def _require_current_device(self):
        if self.device_id not in (-1, this_thread.device):
            raise RuntimeError(f"The stream is of device {self.device_id}, but {this_thread.device} is current.")

    def _refuse_in_capture(self):
        if self._capture is not None:
            self._capture._is_invalidated = True
            raise CUDARuntimeError(900)


Stream.null = Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._is_timed = not disable_timing
        self._device_id = this_thread.device
        self._capture = None
        self._times = []
        self._wait = lambda: None

    def record(self, stream=None):
        stream = stream or get_current_stream()
        if self._device_id != (stream.device_id if stream.ptr else this_thread.device):
            raise CUDARuntimeError(400)
        self._capture, queue = stream._capture, stream._queue
        self._times = times = []
        queue.add(lambda: times.append(time.perf_counter()))
        self._wait = functools.partial(queue.wait, queue.given)

    def synchronize(self):
        if self._capture is not None:
            self._capture._is_invalidated = True
            raise CUDARuntimeError(900)
        self._wait()

    @property
    def done(self):
        self.synchronize()
        return True


def get_elapsed_time(start_event, end_event):
    if not all(event._is_timed and event._times for event in (start_event, end_event)):
        raise CUDARuntimeError(400)
    return 1000 * (end_event._times[0] - start_event._times[0])


class Device:
    def __init__(self, device=None):
        self.id = this_thread.device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        outer = this_thread.device
        self.use()
        this_thread.outer_devices.append(outer)
        return self

    def __exit__(self, *exception):
        this_thread.device = this_thread.outer_devices.pop()

    def use(self):
        require_device(self.id)
        this_thread.device = self.id
        return self

    def synchronize(self):
        streams = [stream for stream in list(_streams.values()) if stream.device_id in (-1, self.id)]
        for stream in streams:
            stream._refuse_in_capture()
        simulation.stalls += 1
        finish_work_of(self.id)

    @property
    def pci_bus_id(self):
        require_device(self.id)
        return f"0000:{visible_cards()[self.id]:02d}:00.0"

    @property
    def compute_capability(self):
        return "80"

    @property
    def attributes(self):
        return {"MultiProcessorCount": MULTIPROCESSORS, "MaxThreadsPerBlock": 1024, "WarpSize": 32}

    @property
    def mem_info(self):
        return max(capacity() - bytes_in_use[self.id], 0), capacity()


def get_current_stream():
    return this_thread.streams.get(this_thread.device, Stream.null)


def finish_work_of(device_id):
    for queue in list(_queues[device_id].values()):
        queue.wait()


def is_capturing():
    return get_current_stream()._capture is not None


def submit(work, blocks, stream=None):
    """Queue `work`, which touches `blocks`, or record it if the stream is being captured."""
    stream = stream or get_current_stream()
    graph = stream._capture
    if graph is None:
        others = {block.device_id for block in blocks} - {this_thread.device}
        for device_id in others:
            finish_work_of(device_id)
        # Memory that is freed stays good for the work that the stream has already.
        stream._queue.add(lambda held=tuple(blocks): work())
        # A copy between devices takes its turn on both.
        if others:
            stream._queue.wait()
    elif graph._is_invalidated:
        raise CUDARuntimeError(901)
    else:
        graph._works.append(work)
        graph._blocks.update(blocks)


def stream_at(pointer):
    if pointer not in _streams:
        raise HazardError(f"{pointer!r} is not the `ptr` of a live stream.")
    return _streams[pointer]


def require_current(library, stream_pointer, device_id):
    """A library on another stream races with the array operations around it, and escapes a capture."""
    if device_id != this_thread.device:
        raise HazardError(f"The {library} handle is of device {device_id}, but {this_thread.device} is current.")
    current = get_current_stream().ptr
    if stream_pointer != current:
        raise HazardError(f"The {library} handle is set to stream {stream_pointer:#x}, but {current:#x} is current.")
