"""What the parts of `make bench` share: their command line, their rows, and running a side in its own environment."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = {
    "Oarlock": sys.executable,
    "MXNet": ROOT / ".venv-oracle/bin/python",
    "PyTorch": ROOT / ".venv-torch/bin/python",
}
SIDE_SECONDS = 300
CPU_FLAGS = {"avx2": "avx2", "avx512": "avx512f", "bfloat16": "avx512_bf16"}
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    **dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"), "AVX2"),
}
_SETTINGS = {
    "Oarlock": {},
    "MXNet": {"MXNET_SUBGRAPH_VERBOSE": "0"},
    # PyTorch allocates at every step, and would otherwise pay for fresh pages each time.
    "PyTorch": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "GLOO_SOCKET_IFNAME": "lo"},
}


def forget_host_settings():
    """Some hosts set these, which would hold a side's BLAS to another CPU's kernels."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def cpu_has(instructions):
    return CPU_FLAGS[instructions] in Path("/proc/cpuinfo").read_text().split()


def environment_of(side, threads=1, avx2_only=False):
    limits = _AVX2_ONLY if avx2_only and cpu_has("avx512") else {}
    return {**os.environ, **dict.fromkeys(_THREADS, str(threads)), **_SETTINGS[side], **limits}


def row(work, unit, oarlock, peers=None, target=None, met=None):
    return {"work": work, "unit": unit, "oarlock": oarlock, "peers": peers or {}, "target": target, "met": met}


def require_agreement(work, side, gap, most):
    if not gap <= most:
        sys.exit(f"On {work}, {side} and Oarlock differ by {gap:.3g}, and {most:.3g} is allowed.")


def run_side(side, function, *arguments, copies=None):
    """What `function` returns in that side's Python, on one thread.

    With `copies`, that many run at once, and each is first given its rank, their number and an address to meet at.
    """
    call = f"from {Path(function.__code__.co_filename).stem} import {function.__name__} as function"
    code = f"import json, sys; {call}; print('\\n' + json.dumps(function(*json.loads(sys.argv[1]))))"
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("benchmarks", "workers"))
    environment = {**environment_of(side), "PYTHONPATH": paths}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        places = [(rank, copies, (folder / "meeting").as_uri()) for rank in range(copies)] if copies else [()]
        running = {}
        for number, place in enumerate(places):
            command = [PYTHONS[side], "-c", code, json.dumps([*place, *arguments])]
            out, errors = (stack.enter_context(open(folder / f"{name}{number}", "w+")) for name in ("out", "errors"))
            process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=out, stderr=errors))
            stack.callback(process.kill)
            running[process] = Path(out.name), Path(errors.name)
        for process, (_, errors) in running.items():
            if process.wait(SIDE_SECONDS):
                sys.exit(f"{side} failed in {function.__name__}:\n{errors.read_text()[-4000:]}")
        results = [json.loads(out.read_text().splitlines()[-1]) for out, _ in running.values()]
    return results if copies else results[0]


@contextlib.contextmanager
def ray_kept_local():
    """Enter this before Ray is imported."""
    from oarlock_workers.cluster import local_ray

    folder = local_ray.make_temp_folder(Path("/tmp"))
    try:
        local_ray.prepare_environment(folder)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def main(description, works):
    """Each of `works`, by name, yields rows. They run on two cores, however many the machine has."""
    import report

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("works", nargs="*", default=list(works), help=", ".join(works))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    options = parser.parse_args()
    if unknown := set(options.works) - set(works):
        parser.error(f"there is no work called {min(unknown)!r}; choose from {', '.join(works)}")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")
    os.sched_setaffinity(0, cores[:2])
    forget_host_settings()
    rows = []
    for name in options.works:
        for measured in works[name]():
            print(report.line(measured), flush=True)
            rows.append(measured)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
