"""Building CUDA source into host libraries, which all processes of a user share."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from cupy.cuda.compiler import CompileException

_HERE = Path(__file__).parent
_COMMON = ["-std=c++17", "-shared", "-fPIC", "-fno-exceptions", f"-I{_HERE}"]
_KERNEL_FLAGS = [
    *("-O1", "-fno-strict-aliasing", "-fno-math-errno", "-fno-plt", "-fvisibility=hidden", "-fno-gnu-unique"),
    *("-Werror=return-type", "-fsanitize=kernel-address,alignment,bounds,integer-divide-by-zero"),
    # Every access becomes a call to the launcher, which takes the place of the sanitizers' own libraries.
    *("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0", "--param=asan-globals=0"),
    *("-nostdlib", "-Wl,--no-undefined"),
]
_ALIGNED_SHARED = re.compile(r"__shared__ +(alignas\((?:[^()]|\([^()]*\))*\))")
_BOUNDS = r"(?:__launch_bounds__\s*\(((?:[^(),]|\([^()]*\))+)[^()]*\)\s*)?"
_KERNEL = re.compile(rf'extern\s*"C"\s*{_BOUNDS}__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*\(')


def _digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]


@functools.cache
def _cache_folder():
    version = _digest(*(path.read_text() for path in sorted(_HERE.iterdir()) if path.is_file()))
    root = Path(tempfile.gettempdir()) / f"simulated-gpu-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.stat().st_uid != os.getuid():
        raise PermissionError(f"{root} belongs to another user, so its libraries will not be loaded.")
    (root / version).mkdir(exist_ok=True)
    return root / version


def _run_compiler(arguments, source=None):
    result = subprocess.run(["g++", *map(str, arguments)], input=source, capture_output=True, text=True)
    if result.returncode:
        raise CompileException(result.stderr)
    return result.stdout


def _built(name, build):
    library = _cache_folder() / f"{name}.so"
    if not library.exists():
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                build(library.with_suffix(".partial"))
                library.with_suffix(".partial").rename(library)
    return library


def _launcher_path():
    def build(output):
        _run_compiler([*_COMMON, "-O2", _HERE / "launcher.cpp", "-o", output])

    return _built("launcher", build)


@functools.cache
def launcher():
    library = ctypes.CDLL(_launcher_path())
    library.launch.restype = ctypes.c_char_p
    return library


@functools.cache
def library_of(source, options):
    """A library with a `kernel_NAME` description of each of the source's kernels."""
    definitions = [option for option in options if option.startswith("-D")]

    def build(output):
        # Macros may write kernels, so they are looked for after preprocessing.
        expanded = _run_compiler(["-E", "-P", *definitions, "-xc++", "-"], source)
        descriptions = "".join(
            f"DESCRIBE_KERNEL({name}, {''.join(bounds) or 1024})\n" for *bounds, name in _KERNEL.findall(expanded)
        )
        # CUDA takes `alignas` after `__shared__`, but C++ wants it before `static`.
        body = _ALIGNED_SHARED.sub(r"\1 __shared__", source)
        unit = f'#include "cuda_shim.h"\n#line 1 "kernel.cu"\n{body}\n{descriptions}'
        libraries = ["-xnone", _launcher_path(), "-lm", "-lc", "-lgcc"]
        _run_compiler([*_COMMON, *_KERNEL_FLAGS, *definitions, "-xc++", "-", *libraries, "-o", output], unit)

    if folder := os.environ.get("SIMULATED_GPU_SOURCES"):
        _keep_source(Path(folder), source)
    return ctypes.CDLL(_built(_digest(source, *definitions), build))


def _keep_source(folder, source):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".partial", delete=False) as file:
        file.write(source)
    os.replace(file.name, folder / f"{_digest(source)}.cu")
