"""MXNet's build flags, answered for Oarlock on this machine."""

import importlib.util
from typing import NamedTuple

from oarlock_mx.context import num_gpus

__all__ = ["Feature", "Features", "feature_list"]

_ALWAYS = ("BLAS_OPEN", "DIST_KVSTORE", "INT64_TENSOR_SIZE", "LAPACK")
_NEVER = (
    "BLAS_APPLE BLAS_ATLAS BLAS_MKL CAFFE CPU_AVX CPU_AVX2 CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4A CPU_SSE4_1 CPU_SSE4_2 "
    "CUDA_RTC CXX14 DEBUG F16C JEMALLOC MKLDNN OPENCV OPENMP PROFILER SIGNAL_HANDLER SSE TENSORRT TVM_OP"
)


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    has_gpu = num_gpus() > 0
    flags = {"CUDA": has_gpu, "CUDNN": has_gpu and importlib.util.find_spec("cudnn") is not None, "NCCL": has_gpu}
    flags |= dict.fromkeys(_ALWAYS, True) | dict.fromkeys(_NEVER.split(), False)
    return [Feature(*flag) for flag in flags.items()]


class Features(dict[str, Feature]):
    """There is one in a process. Each call fills it anew, since a launch decides which GPUs a script sees."""

    instance: "Features | None" = None

    def __new__(cls) -> "Features":
        if cls.instance is None:
            cls.instance = super().__new__(cls)
        return cls.instance

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"There is no feature {feature_name!r}; use one of {', '.join(self)}.")
        return self[feature_name.upper()].enabled

    def __repr__(self) -> str:
        return repr(list(self.values()))
