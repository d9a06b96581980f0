"""The three products of a convolution, through the cuDNN front end."""

import contextlib
import functools
from typing import Any, Literal, NamedTuple

import cupy

from oarlock_engine.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType, Shape
from oarlock_engine.kernels.base import KernelRefusedError, Work
from oarlock_engine.operators.windows import Windows

Unknown = Literal["responses", "image", "weight"]
LARGEST_WORKSPACE = 2**29
_DATA_TYPES = {FLOAT32: "FLOAT", FLOAT16: "HALF", BFLOAT16: "BFLOAT16"}
_MOST_PLANS_TRIED = 24


class Problem(NamedTuple):
    """All three arrays are channels-last. cuDNN finds the number of groups from the weight's channels."""

    device_index: int
    dtype: DType
    image: Shape
    weight: Shape
    responses: Shape
    windows: Windows
    deterministic: bool


@functools.cache
def _library(device_index: int) -> tuple[Any, Any]:
    # The front end opens these by their bare names, which finds a wheel's copy only if it is loaded already.
    # PyTorch would have loaded them; CuPy does not.
    for name in ("cudart", "nvrtc", "cublasLt"):
        with contextlib.suppress(ImportError, RuntimeError, OSError):
            from cuda.pathfinder import load_nvidia_dynamic_lib

            load_nvidia_dynamic_lib(name)
    import cudnn

    return cudnn, cudnn.create_handle()


def versions(device_index: int) -> str:
    cudnn, _ = _library(device_index)
    return f"{cudnn.backend_version()} (front end {cudnn.__version__})"


def _geometry(shape: Shape) -> tuple[list[int], list[int]]:
    """Lengths and channels-last strides. cuDNN has no one-dimensional convolution, so that gets a height of 1."""
    lengths = [*shape[:2], *[1] * (len(shape) == 3), *shape[2:]]
    strides, step = [0] * len(lengths), 1
    for axis in (1, *range(len(lengths) - 1, 1, -1), 0):
        strides[axis], step = step, step * lengths[axis]
    return lengths, strides


def describe(cudnn: Any, handle: Any, problem: Problem, unknown: Unknown) -> tuple[Any, dict[str, Any]]:
    """The graph that computes one of the arrays from the other two, and its tensors by role."""
    kind, wide = getattr(cudnn.data_type, _DATA_TYPES[problem.dtype]), cudnn.data_type.FLOAT
    graph = cudnn.pygraph(handle=handle, io_data_type=kind, intermediate_data_type=wide, compute_data_type=wide)
    geometry = {role: _geometry(getattr(problem, role)) for role in ("image", "weight", "responses")}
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


class _Plans:
    """cuDNN's ways to do one product, in the order of its own guess at their speed. They are built when asked for."""

    def __init__(self, problem: Problem, unknown: Unknown) -> None:
        cudnn, handle = _library(problem.device_index)
        self.graph, self.tensors = describe(cudnn, handle, problem, unknown)
        self.graph.validate()
        self.graph.build_operation_graph()
        self.graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        notes = cudnn.numerical_note
        # Narrowed inputs would pass a trial, and then lose small gradients. Sums stay in float32, as in other kernels.
        unwanted = [notes.DOWN_CONVERT_INPUTS, notes.REDUCED_PRECISION_REDUCTION]
        self.graph.deselect_numeric_notes(unwanted + [notes.NONDETERMINISTIC] * problem.deterministic)
        self.graph.check_support()
        self._untried = iter(range(min(self.graph.get_execution_plan_count(), _MOST_PLANS_TRIED)))
        self._usable: list[tuple[int, int]] = []
        self._complaint = "it offers none"

    def usable(self, rank: int) -> tuple[int, int]:
        """The index and the workspace of the plan that comes at `rank` among those that can be built."""
        while len(self._usable) <= rank:
            index = next(self._untried, None)
            if index is None:
                raise KernelRefusedError(f"cuDNN has no usable plan: {self._complaint}")
            try:
                self.graph.build_plan_at_index(index)
                workspace = self.graph.get_workspace_size_plan_at_index(index)
            except Exception as error:
                self._complaint = str(error)
                continue
            if workspace <= LARGEST_WORKSPACE:
                self._usable.append((index, workspace))
        return self._usable[rank]


_plans = functools.lru_cache(1024)(_Plans)


class Product:
    def __init__(self, problem: Problem, unknown: Unknown, rank: int) -> None:
        self._library = _library(problem.device_index)
        self._plans = _plans(problem, unknown)
        self._index, self.workspace_bytes = self._plans.usable(rank)

    def bind(self, workspace: Array, **arrays: Array) -> Work:
        (cudnn, handle), graph = self._library, self._plans.graph
        pointers = {tensor: arrays[role].data.ptr for role, tensor in self._plans.tensors.items()}

        def convolve() -> None:
            cudnn.set_stream(handle=handle, stream=cupy.cuda.get_current_stream().ptr)
            graph.execute_plan_at_index(pointers, workspace.data.ptr, self._index, handle=handle)

        return convolve
