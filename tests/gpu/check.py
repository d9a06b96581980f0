"""Everything that needs a real GPU, in under 8 minutes and one report: `make gpu-check`.

It runs from a plain checkout, installs nothing, and goes on past failures. The Python that runs it needs the project's
dependencies, pytest and hypothesis. Parts that need Ray or PyTorch are skipped without them.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["engine", "api", "proto", "workers", "services", "client"]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-W", "error::UserWarning"]
SERVICE = ("ray", "grpc_health", "grpc_reflection")
# Tests hold float32 to the CPU's rounding, which TF32 is far coarser than. Everything else runs with it.
EXACT = {"NVIDIA_TF32_OVERRIDE": "0"}


class Part(NamedTuple):
    title: str
    arguments: list
    seconds: float
    needs: tuple = ()
    settings: dict = {}


class Outcome(NamedTuple):
    part: Part
    verdict: str
    seconds: float
    output: str


# Most of the operator suite's time is CuPy compiling small kernels, which several processes do faster than one.
SPREAD = ["-n", str(max((os.cpu_count() or 1) - 4, 1))] if importlib.util.find_spec("xdist") else []
CORRECTNESS = [
    Part("Doctor", ["-m", "oarlock_engine.selftest"], 170),
    Part("Operators", [*PYTEST, *SPREAD, "tests/operators", "-k", "gpu"], 210, (), EXACT),
    Part(
        "Custom operators and training",
        [*PYTEST, "tests/api", "tests/workers/test_training.py", "-k", "gpu"],
        170,
        (),
        EXACT,
    ),
    Part("Tuned kernels", [*PYTEST, "tests/gpu/test_kernels.py"], 170, (), EXACT),
    Part(
        "Steps, graphs and NCCL",
        [*PYTEST, "tests/gpu", "--ignore=tests/gpu/test_kernels.py", "--ignore=tests/gpu/test_jobs.py"],
        170,
        (),
        EXACT,
    ),
    Part("Jobs on two workers, against the CPU", [*PYTEST, "tests/gpu/test_jobs.py"], 170, SERVICE, EXACT),
]


def benchmarks(flags):
    """PyTorch's compiler comes last: it is the slowest to start, and no target depends on it."""
    runs = [(side, network) for network in ("resnet50", "resnet20") for side in ("oarlock", "eager")]
    runs += [("compiled", "resnet20"), ("compiled", "resnet50")]
    return [
        Part(
            f"{network}, {side}",
            ["benchmarks/gpu_throughput.py", side, network, *flags],
            150,
            ("torch",) * (side != "oarlock"),
        )
        for side, network in runs
    ]


def run(part, give_up):
    began = time.monotonic()
    if missing := [name for name in part.needs if importlib.util.find_spec(name) is None]:
        return Outcome(part, f"skipped: no {', '.join(missing)}", 0, "")
    if (seconds := min(part.seconds, give_up - began)) < 5:
        return Outcome(part, "skipped: out of time", 0, "")
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), *(str(ROOT / folder) for folder in SOURCES)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | part.settings
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, *part.arguments]
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            verdict = "FAILED" if process.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            verdict = f"FAILED: not done in {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        print(f"{part.title}: {verdict}", flush=True)
        return Outcome(part, verdict, time.monotonic() - began, log.read())


def figures(outcomes):
    results = {
        outcome.part.title: json.loads(found[-1])
        for outcome in outcomes
        if outcome.verdict == "ok" and (found := re.findall(r"^\{.*\}$", outcome.output, re.MULTILINE))
    }
    lines = ["| run | images/s | against eager | peak MiB | parameters | warm-up (s) |", "|---|---|---|---|---|---|"]
    for title, result in results.items():
        speed, eager = result["images_per_second"], results.get(f"{title.partition(',')[0]}, eager")
        ratio = f"{speed / eager['images_per_second']:.2f}x" if eager else ""
        memory, parameters, warm_up = result["peak_mib"], result["parameters"], result["warm_up_seconds"]
        lines.append(f"| {title} | {speed:,.0f} | {ratio} | {memory:,.0f} | {parameters:,} | {warm_up:.0f} |")
    return lines


def report(card, checks, timings):
    lines = [f"# GPU check: {card}", "", "| part | outcome | seconds |", "|---|---|---|"]
    lines += [f"| {each.part.title} | {each.verdict} | {each.seconds:.0f} |" for each in checks + timings]
    lines += ["", *figures(timings)]
    for outcome in checks + timings:
        if outcome.output.strip():
            lines += ["", f"## {outcome.part.title}", "", "```", outcome.output.strip()[-20_000:], "```"]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument(
        "--minutes", type=float, default=7.5, help="Parts that would end later are cut short or skipped."
    )
    parser.add_argument("--only", default="", help="A regular expression for the titles of the parts to run.")
    parser.add_argument("--batch", help="Another batch size for the benchmarks.")
    args = parser.parse_args()
    give_up = time.monotonic() + 60 * args.minutes

    naming = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"
    card = run(Part("Finding a GPU", ["-c", naming], 60), give_up)
    if card.verdict != "ok":
        sys.exit(f"There is no usable GPU: {(card.output.strip() or card.verdict).splitlines()[-1]}")
    checks, timings = (
        [part for part in parts if re.search(args.only, part.title)]
        for parts in (CORRECTNESS, benchmarks(["--batch", args.batch] if args.batch else []))
    )
    # The checks share the card, and mostly wait for compilers. Each benchmark has it alone.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        checked = list(threads.map(lambda part: run(part, give_up), checks))
    timed = [run(part, give_up) for part in timings]
    args.report.write_text(report(card.output.strip().splitlines()[-1], checked, timed))
    print(f"Wrote {args.report}")
    sys.exit(any(outcome.verdict.startswith("FAILED") for outcome in checked + timed))


if __name__ == "__main__":
    main()
