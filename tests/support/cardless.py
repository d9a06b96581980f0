"""What both test devices share: getting in front of a library, and the real cuDNN planning for an H100 it lacks."""

import importlib.machinery
import importlib.util
import inspect
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 12090, "cudaDeviceId": 0, "pciDeviceId": 0,
    "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "smCountOrigin": 0,
    "smClockRateKHz": 1_980_000, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048,
    "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2**31 - 1, 2**16 - 1, 2**16 - 1],
    "maxRegistersPerSM": 2**16, "regsPerBlock": 2**16,
    "maxSharedMemoryPerBlock": 48 * 2**10, "maxSharedMemoryPerBlockOptin": 227 * 2**10,
    "reservedSharedMemoryPerBlock": 2**10, "oversizedSharedMemoryPerBlock": 0,
    "totalGlobalMem": 80 * 2**30, "l2CacheSize": 50 * 2**20, "memClockRateKHz": 2_619_000, "memoryBusWidth": 5120,
}  # fmt: skip


def environment_with(site, **settings):
    paths = filter(None, [str(site), os.environ.get("PYTHONPATH"), str(ROOT)])
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return inherited | {"PYTHONPATH": os.pathsep.join(paths)} | {name: str(value) for name, value in settings.items()}


def import_real(name, in_place_of):
    """Put the installed package `name` where the module in the file `in_place_of` is being imported."""
    elsewhere = [path for path in sys.path if Path(path).resolve() != Path(in_place_of).resolve().parent]
    if (spec := importlib.machinery.PathFinder.find_spec(name, elsewhere)) is None:
        raise ModuleNotFoundError(f"The test devices need the real {name}, which `make test-simulated` installs.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class PlanCall(NamedTuple):
    """In a convolution, a tensor's role is "image", "weight" or "response". In attention it is the front end's name."""

    handle: object
    engine: int
    unknown: str
    tensors: dict
    pointers: dict
    settings: dict
    workspace: int
    workspace_bytes: int


_ROLES = {"image": "image", "DX": "image", "loss": "response", "Y": "response", "DW": "weight"}
_ATTENTION = {"SDPA": "attention", "SDPA_BWD": "attention gradient"}


def import_cudnn(in_place_of, current_device, execute):
    """The real front end, which checks graphs and lists and builds their plans. Only running one goes to `execute`.

    It lists no plan for attention without a driver, so such a graph is only checked, and is then said to have one.
    """
    from cuda.pathfinder import load_nvidia_dynamic_lib

    for library in ("cudart", "nvrtc", "cublasLt"):
        load_nvidia_dynamic_lib(library)
    cudnn = import_real("cudnn", in_place_of)
    real, properties = cudnn.pygraph, cudnn.create_device_properties(json.dumps(H100))
    signature = inspect.signature(real.execute_plan_at_index)

    class pygraph(real):
        def __init__(self, handle, **options):
            assert isinstance(handle, cudnn.Handle)
            super().__init__(device_property=properties, sm_version=90, **options)

        def execute_plan_at_index(self, *arguments, **options):
            given = signature.bind(self, *arguments, **options).arguments
            (node,), index = self.nodes, given["index"]
            ports = {
                port: tensor for port, tensor in (node.inputs | node.outputs).items() if tensor in given["tensor_dict"]
            }
            attention = _ATTENTION.get(node.node_type.name)
            tensors = ports if attention else {_ROLES.get(port, "weight"): tensor for port, tensor in ports.items()}
            pointers = {role: given["tensor_dict"][tensor] for role, tensor in tensors.items()}
            engine, unknown = (
                self.get_engine_and_knobs_at_index(index)[0],
                attention or _ROLES[next(iter(node.outputs))],
            )
            workspace = given["workspace"], self.get_workspace_size_plan_at_index(index)
            execute(PlanCall(given["handle"], engine, unknown, tensors, pointers, dict(node.params), *workspace))

    def for_attention(name, answer):
        def method(graph, *arguments):
            is_attention = graph.nodes[0].node_type.name in _ATTENTION and not os.environ.get("CUDNN_HAS_DRIVER")
            return answer if is_attention else getattr(real, name)(graph, *arguments)

        setattr(pygraph, name, method)

    for name in ("create_execution_plans", "deselect_numeric_notes", "check_support", "build_plan_at_index"):
        for_attention(name, None)
    for_attention("get_execution_plan_count", 1)
    for_attention("get_engine_and_knobs_at_index", (0, {}))
    for_attention("get_workspace_size_plan_at_index", 4096)
    cudnn.pygraph = pygraph
    cudnn.create_handle = lambda: cudnn.Handle(None, current_device(), 0)
    return cudnn
