"""The cuDNN front end, and the three products of a convolution through it."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import cupy
import numpy as np

from oarlock_engine.backends.kernel import KernelRefusedError, Work
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, CupyArray, DType, Shape
from oarlock_engine.ir.devices import Device
from oarlock_engine.operators.nn.windows import Windows
from oarlock_engine.support.errors import raise_if_out_of_memory

Unknown = Literal["responses", "image", "weight"]
DATA_TYPES = {FLOAT32: "FLOAT", FLOAT16: "HALF", BFLOAT16: "BFLOAT16"}
_ROLES = ("image", "weight", "responses")
_WORKSPACE_ALWAYS_ALLOWED = 2**29
_PLANS_TIMED, _VARIANTS_TIMED = 8, 3
"""cuDNN lists some twenty variants of its favourite engine before any other, so each engine's first is timed too."""


class Problem(NamedTuple):
    """All three arrays are channels-last. cuDNN finds the number of groups from the weight's channels."""

    device_index: int
    dtype: DType
    image: Shape
    weight: Shape
    responses: Shape
    windows: Windows
    deterministic: bool

    @property
    def largest_workspace(self) -> int:
        """Tensor cores take a first layer only once its arrays are copied with their channels padded."""
        elements = sum(math.prod(getattr(self, role)) for role in _ROLES)
        return max(_WORKSPACE_ALWAYS_ALLOWED, 2 * elements * self.dtype.itemsize)


class Config(NamedTuple):
    """What makes one of cuDNN's plans, in a form that another size of the layer, or another process, can use."""

    engine: int
    knobs: tuple[tuple[str, int], ...]

    @classmethod
    def from_json(cls, fields: Any) -> "Config":
        return cls(fields[0], tuple((name, value) for name, value in fields[1]))


@functools.cache
def library(device_index: int) -> tuple[Any, Any]:
    # The front end opens these by their bare names, which finds a wheel's copy only if it is loaded already.
    # PyTorch would have loaded them; CuPy does not.
    for name in ("cudart", "nvrtc", "cublasLt"):
        with contextlib.suppress(ImportError, RuntimeError, OSError):
            from cuda.pathfinder import load_nvidia_dynamic_lib

            load_nvidia_dynamic_lib(name)
    import cudnn

    return cudnn, cudnn.create_handle()


def versions(device_index: int) -> str:
    cudnn, _ = library(device_index)
    return f"{cudnn.backend_version()} (front end {cudnn.__version__})"


def _geometry(shape: Shape) -> tuple[list[int], list[int]]:
    """Lengths and channels-last strides. cuDNN has no one-dimensional convolution, so that gets a height of 1."""
    lengths = [*shape[:2], *[1] * (len(shape) == 3), *shape[2:]]
    strides, step = [0] * len(lengths), 1
    for axis in (1, *range(len(lengths) - 1, 1, -1), 0):
        strides[axis], step = step, step * lengths[axis]
    return lengths, strides


def new_graph(device_index: int, dtype: DType) -> Any:
    cudnn, handle = library(device_index)
    kind, wide = getattr(cudnn.data_type, DATA_TYPES[dtype]), cudnn.data_type.FLOAT
    return cudnn.pygraph(handle=handle, io_data_type=kind, intermediate_data_type=wide, compute_data_type=wide)


def list_plans(device_index: int, graph: Any, *modes: str) -> None:
    """Those that these modes of cuDNN's heuristics propose."""
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([getattr(library(device_index)[0].heur_mode, mode) for mode in modes])


def keep_accurate_plans(device_index: int, graph: Any, deterministic: bool) -> None:
    notes = library(device_index)[0].numerical_note
    # Narrowed inputs would pass a trial, and then lose small gradients. Sums stay in float32, as in other kernels.
    unwanted = [notes.DOWN_CONVERT_INPUTS, notes.REDUCED_PRECISION_REDUCTION]
    graph.deselect_numeric_notes(unwanted + [notes.NONDETERMINISTIC] * deterministic)
    graph.check_support()


def _describe(problem: Problem, unknown: Unknown) -> tuple[Any, dict[str, Any]]:
    """The graph that computes one of the arrays from the other two, and its tensors by role."""
    graph = new_graph(problem.device_index, problem.dtype)
    kind = getattr(library(problem.device_index)[0].data_type, DATA_TYPES[problem.dtype])
    geometry = {role: _geometry(getattr(problem, role)) for role in _ROLES}
    tensors = {
        role: graph.tensor(dim=lengths, stride=strides, data_type=kind, name=role)
        for role, (lengths, strides) in geometry.items()
        if role != unknown
    }
    windows, flat = problem.windows, len(problem.image) == 3
    pad = [0] * flat + list(windows.pad)
    steps = {"stride": [1] * flat + list(windows.stride), "dilation": [1] * flat + list(windows.dilate)}
    options = {"pre_padding": pad, "post_padding": pad, **steps}
    if unknown == "responses":
        result = graph.conv_fprop(image=tensors["image"], weight=tensors["weight"], **options)
    elif unknown == "image":
        result = graph.conv_dgrad(loss=tensors["responses"], filter=tensors["weight"], **options)
    else:
        result = graph.conv_wgrad(image=tensors["image"], loss=tensors["responses"], **options)
    result.set_output(True).set_dim(geometry[unknown][0]).set_stride(geometry[unknown][1]).set_data_type(kind)
    return graph, tensors | {unknown: result}


class BuiltPlan:
    """One plan, built."""

    def __init__(
        self, device_index: int, graph: Any, tensors: dict[str, Any], index: int, largest_workspace: int
    ) -> None:
        self._device_index, self._graph, self._tensors, self._index = device_index, graph, tensors, index
        graph.build_plan_at_index(index)
        self.workspace_bytes: int = graph.get_workspace_size_plan_at_index(index)
        if self.workspace_bytes > largest_workspace:
            raise KernelRefusedError(f"a plan wants a workspace of {self.workspace_bytes / 2**20:,.0f} MiB")
        engine, knobs = graph.get_engine_and_knobs_at_index(index)
        self.config = Config(engine, tuple(sorted((knob.name, value) for knob, value in knobs.items())))

    def bind(self, workspace: CupyArray, **arrays: CupyArray) -> Work:
        cudnn, handle = library(self._device_index)
        pointers = {tensor: arrays[role].data.ptr for role, tensor in self._tensors.items()}

        def execute() -> None:
            cudnn.set_stream(handle=handle, stream=cupy.cuda.get_current_stream().ptr)
            self._graph.execute_plan_at_index(pointers, workspace.data.ptr, self._index, handle=handle)

        return execute


def _listing(problem: Problem, unknown: Unknown, *modes: str) -> tuple[Any, dict[str, Any]]:
    """The graph and its tensors, with the plans that these modes of cuDNN's heuristics propose."""
    graph, tensors = _describe(problem, unknown)
    list_plans(problem.device_index, graph, *modes)
    return graph, tensors


def _offered(problem: Problem, unknown: Unknown, first_engine: int | None = None) -> Iterator[BuiltPlan]:
    """In the order of cuDNN's own guess at their speed, with few variants of each engine. It gives one, or raises."""
    graph, tensors = _listing(problem, unknown, "A", "FALLBACK")
    keep_accurate_plans(problem.device_index, graph, problem.deterministic)
    engines = [graph.get_engine_and_knobs_at_index(index)[0] for index in range(graph.get_execution_plan_count())]
    given: list[int] = []
    complaint = "it offers none"
    for index in sorted(range(len(engines)), key=lambda index: engines[index] != first_engine):
        if given and given.count(engines[index]) >= (_VARIANTS_TIMED if engines[index] == given[0] else 1):
            continue
        try:
            built = BuiltPlan(problem.device_index, graph, tensors, index, problem.largest_workspace)
        except Exception as error:
            raise_if_out_of_memory(error)
            complaint = str(error)
            continue
        given.append(engines[index])
        yield built
    if not given:
        raise KernelRefusedError(f"cuDNN has no usable plan: {complaint}")


def _remade(problem: Problem, unknown: Unknown, config: Config) -> BuiltPlan | None:
    """None if the config does not suit this size. Beside the heuristics, this takes a fifth of the time."""
    knob_type = library(problem.device_index)[0].knob_type
    try:
        # The front end takes no plan of ours before it has listed some, and these are listed fastest.
        graph, tensors = _listing(problem, unknown, "FALLBACK")
        graph.create_execution_plan(config.engine, {getattr(knob_type, name): value for name, value in config.knobs})
        index = graph.get_execution_plan_count() - 1
        return BuiltPlan(problem.device_index, graph, tensors, index, problem.largest_workspace)
    except Exception as error:
        raise_if_out_of_memory(error)
        return None


@functools.lru_cache(2**14)
def product(problem: Problem, unknown: Unknown, config: Config | None) -> BuiltPlan:
    """By `config` if it suits this size, or else by its engine, or else by cuDNN's own first choice."""
    if config and (remade := _remade(problem, unknown, config)):
        return remade
    first = next(_offered(problem, unknown, config.engine if config else None))
    # A graph that holds all the heuristics' plans takes 1 MB of the host's memory, and a detector meets thousands.
    return _remade(problem, unknown, first.config) or first


def fastest_first(device: Device, problem: Problem, unknown: Unknown) -> list[Config]:
    """Where the card has no room to time them, they stay in cuDNN's order."""
    offered = list(itertools.islice(_offered(problem, unknown), _PLANS_TIMED))
    with contextlib.suppress(MemoryError):
        arrays = {role: device.zeros(getattr(problem, role), problem.dtype) for role in _ROLES}
        workspace = device.empty((max(1, *(each.workspace_bytes for each in offered)),), np.dtype("uint8"))
        seconds: dict[BuiltPlan, float] = {}
        for each in offered:
            seconds[each] = _seconds(device, each.bind(workspace, **arrays), min(seconds.values(), default=math.inf))
        offered.sort(key=seconds.__getitem__)
    return [each.config for each in offered]


def _seconds(device: Device, work: Work, best: float) -> float:
    try:
        # The first run loads the plan's code.
        work()
        once = device.time(work)
        return once if once > 2 * best else min(once, device.time(work), device.time(work))
    except Exception as error:
        raise_if_out_of_memory(error)
        return math.inf
