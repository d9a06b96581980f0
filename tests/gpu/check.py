"""Everything that needs a real GPU, in parts of under 8 minutes: `make gpu-check`.

It runs from a plain checkout, installs nothing, and goes on past failures. The Python that runs it needs the project's
dependencies, pytest and hypothesis, or else the archive that `make gpu-pack` made. Checks that need Ray or PyTorch are
skipped without them.
"""

import argparse
import contextlib
import functools
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["engine", "api", "jobs", "proto", "workers", "services", "client"]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-W", "error::UserWarning"]
NETWORKS, SEQUENCES = ("resnet50", "resnet20"), ("bert", "lstm")
SCRIPTS, PEERS = ("hybridized", "imperative", "module"), ("eager", "compiled")
SERVICE = ("ray", "grpc_health", "grpc_reflection")
PACK = ROOT / "offline" / f"site-{sys.version_info.major}.{sys.version_info.minor}.tar.xz"
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


class Check(NamedTuple):
    title: str
    arguments: list
    needs: tuple = ()
    settings: dict = {}
    seconds: float = math.inf
    """If it is finite, the check is timed, and has the card to itself."""


class Outcome(NamedTuple):
    check: Check
    verdict: str
    seconds: float
    output: str


def shared_out(title, arguments, shares, **settings):
    """Most of the tests' time is CuPy compiling small kernels, which several processes do faster than one."""
    return [
        Check(f"{title} {share}/{shares}", [*PYTEST, *arguments, f"--share={share}/{shares}"], (), settings)
        for share in range(1, shares + 1)
    ]


def parts(flags):
    """In order of importance. All but the last have TF32 on, as jobs do, and so run the engines that jobs run."""

    def timed(side, network):
        arguments, needs = ["benchmarks/gpu_throughput.py", side, network, *flags], ("torch",) * (side in PEERS)
        return Check(f"{network}, {side}", arguments, needs, seconds=300 if side == "compiled" else 150)

    shares = min(max((os.cpu_count() or 1) - 2, 1), 12)
    kernels = ["tests/gpu", "--ignore=tests/gpu/test_jobs.py", "--ignore=tests/gpu/test_demo.py"]
    fashion = [
        "examples/fashion_mnist.py",
        f"--data={FASHION}",
        f"--output={tempfile.gettempdir()}/fashion-{os.getpid()}",
    ]
    return {
        "main": [
            Check("The demo", [*PYTEST, "tests/gpu/test_demo.py"], SERVICE),
            Check("Doctor", ["-m", "oarlock_engine.selftest"]),
            Check("Jobs on two workers, against the CPU", [*PYTEST, "tests/gpu/test_jobs.py"], SERVICE),
            *[Check("Fashion-MNIST", fashion, SERVICE)] * FASHION.is_dir(),
        ],
        "speed": [timed(side, network) for network in NETWORKS for side in ("oarlock", "eager")],
        "kernels": [
            *shared_out("Tuned kernels and steps", kernels, -(-shares // 2)),
            Check(
                "Custom operators and training", [*PYTEST, "tests/api", "tests/workers/test_training.py", "-k", "gpu"]
            ),
        ],
        "operators": shared_out("Operators", ["tests/operators", "-k", "gpu"], shares),
        "compiled": [timed("compiled", network) for network in NETWORKS],
        "sequences": [timed(side, network) for network in SEQUENCES for side in ("oarlock", *PEERS)],
        "scripts": [timed(side, "resnet50") for side in SCRIPTS],
        "exact": shared_out("Tuned kernels without TF32", kernels, -(-shares // 2), NVIDIA_TF32_OVERRIDE="0"),
    }


def unpack():
    """The folder of what this host lacks, if `make gpu-pack` brought any."""
    folder = PACK.parent / PACK.name.removesuffix(".tar.xz")
    if PACK.exists() and not folder.exists():
        partial = tempfile.mkdtemp(dir=PACK.parent)
        shutil.unpack_archive(PACK, partial)
        os.rename(partial, folder)
    return [str(folder)] * folder.exists()


def run(check, give_up, paths):
    began = time.monotonic()
    if missing := [name for name in check.needs if PathFinder.find_spec(name, paths + sys.path) is None]:
        return Outcome(check, f"skipped: no {', '.join(missing)}", 0, "")
    if (seconds := min(check.seconds, give_up - began)) < 5:
        return Outcome(check, "FAILED: no time was left", 0, "")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | check.settings
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, *check.arguments]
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
        print(f"{check.title}: {verdict}", flush=True)
        return Outcome(check, verdict, time.monotonic() - began, log.read())


def figures(outcomes):
    results = {
        outcome.check.title: json.loads(found[-1])
        for outcome in outcomes
        if outcome.verdict == "ok" and (found := re.findall(r"^\{.*\}$", outcome.output, re.MULTILINE))
    }
    lines = ["| run | rows/s | against eager | against `torch.compile` | peak MiB | parameters | warm-up (s) |"]
    lines.append("|---" * 7 + "|")
    for title, result in results.items():
        speed, peers = result["rows_per_second"], (results.get(f"{title.partition(',')[0]}, {peer}") for peer in PEERS)
        ratios = (f"{speed / peer['rows_per_second']:.2f}x" if peer else "" for peer in peers)
        parameters = f"{result['parameters']:,}" if "parameters" in result else ""
        cells = (f"{speed:,.0f}", *ratios, f"{result['peak_mib']:,.0f}", parameters, f"{result['warm_up_seconds']:.0f}")
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return lines


def report(card, outcomes):
    lines = [f"# GPU check: {card}", "", "| check | outcome | seconds |", "|---|---|---|"]
    lines += [f"| {each.check.title} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes]
    lines += ["", *figures(outcomes)]
    for outcome in outcomes:
        if outcome.output.strip():
            lines += ["", f"## {outcome.check.title}", "", "```", outcome.output.strip()[-20_000:], "```"]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Some of {', '.join(parts([]))}. By default all, in that order.")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="It is rewritten after each part.")
    parser.add_argument("--minutes", type=float, default=7.5, help="For each part. What is not done by then fails.")
    parser.add_argument("--only", default="", help="A regular expression for the titles of the checks to run.")
    parser.add_argument("--batch", help="Another batch size for the benchmarks.")
    args = parser.parse_args()
    known = parts(["--batch", args.batch] if args.batch else [])
    if unknown := set(args.parts) - set(known):
        parser.error(f"There is no part {unknown.pop()!r}.")
    paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *(str(ROOT / each) for each in SOURCES)]
    paths += unpack()

    naming = "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())"
    card = run(Check("Finding a GPU", ["-c", naming], seconds=60), math.inf, paths)
    if card.verdict != "ok":
        sys.exit(f"There is no usable GPU: {(card.output.strip() or card.verdict).splitlines()[-1]}")
    outcomes = []
    for name in args.parts or known:
        checks = [check for check in known[name] if re.search(args.only, check.title)]
        running = functools.partial(run, give_up=time.monotonic() + 60 * args.minutes, paths=paths)
        is_timed = any(math.isfinite(check.seconds) for check in checks)
        with ThreadPoolExecutor(1 if is_timed else os.cpu_count()) as threads:
            outcomes += threads.map(running, checks)
        args.report.write_text(report(card.output.strip().splitlines()[-1], outcomes))
    print(f"Wrote {args.report}")
    sys.exit(any(outcome.verdict.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    main()
