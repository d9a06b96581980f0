"""The card and the libraries that are in use."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy

from oarlock_engine.backends.cuda import cublas, cudnn
from oarlock_engine.ir.devices import Device


def card_name(index: int) -> str:
    return cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()


def describe_card(device: Device) -> str:
    card = cupy.cuda.Device(device.index)
    return f"{card_name(device.index)}, sm_{card.compute_capability}, {card.mem_info[1] / 2**30:.0f} GiB"


def or_why_not(ask: Callable[[], Any]) -> str:
    try:
        return str(ask())
    except Exception as error:
        return (
            f"not usable ({type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''})"
        )


def library_versions(device: Device) -> dict[str, str]:
    with device.active():
        return {
            "CuPy": cupy.__version__,
            "driver": or_why_not(cupy.cuda.runtime.driverGetVersion),
            "CUDA runtime": or_why_not(cupy.cuda.runtime.runtimeGetVersion),
            "cuBLAS": or_why_not(lambda: cublas.version(device.index)),
            "cuDNN": or_why_not(lambda: cudnn.versions(device.index)),
        }


def fingerprint(device: Device) -> str:
    """Everything that could change what a tuned kernel computes, or which is fastest: our own code too."""
    here = Path(__file__).parent
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted([*here.glob("*.py"), *here.glob("sources/*")])))
    return repr(
        (card_name(device.index), library_versions(device), os.environ.get("NVIDIA_TF32_OVERRIDE"), code.hexdigest())
    )
