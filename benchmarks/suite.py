"""`make bench`: runs the parts, prints one table, and rewrites the tables and the plot of docs/performance.md.

The rows are kept in results.json, so a part that is not run keeps those that it had.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import estimate
import report
from frame import ROOT, forget_host_settings

COMPARISONS = {
    "gluon": ["step_time.py", "gluon-resnet20", "transformer", "lstm", "gru"],
    "bert": ["step_time.py", "bert"],
    "onnx": ["step_time.py", "minilm"],
    "calls": ["small_calls.py"],
    "sparse": ["sparse_steps.py"],
    "avx2": ["step_time.py", "--instructions", "avx2"],
    "avx512": ["step_time.py", "--instructions", "avx512"],
    "bfloat16": ["step_time.py", "--instructions", "bfloat16", "mlp", "resnet20", "resnet50"],
    "scaling": ["jobs.py", "resnet20", "python"],
    "contexts": ["contexts.py"],
    "exchange": ["exchange.py", "gloo"],
    "hosts": ["hosts.py"],
    "overhead": ["jobs.py", "overhead"],
    "start": ["jobs.py", "start"],
    "cold": ["jobs.py", "cold"],
    "records": ["image_records.py"],
}
GROWTH = {"growth": ["growth.py"], "kvstore": ["exchange.py", "workers"]}
PARTS = COMPARISONS | GROWTH
RESULTS, PAGE, PLOT = ROOT / "benchmarks/results.json", ROOT / "docs/performance.md", ROOT / "docs/performance.svg"
PART_SECONDS = 1200


def this_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def measured(part):
    """Its rows: none if it was skipped, and None if it failed."""
    script, *works = PARTS[part]
    began = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, ROOT / "benchmarks" / script, *works, "--json", file.name]
        try:
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=PART_SECONDS)
        except subprocess.SubprocessError:
            return None
        print(f"{part} took {time.monotonic() - began:.0f} s.", file=sys.stderr)
        return json.load(file)


def rows_of(results, parts):
    return [row for part in parts if part in results for row in results[part]["rows"]]


def publish(results):
    machines = " and ".join(sorted({part["machine"] for part in results.values()}))
    compared = rows_of(results, COMPARISONS)
    page = report.with_block(PAGE.read_text(), "comparisons", f"Measured on {machines}.\n\n{report.table(compared)}")
    page = report.with_block(page, "estimate", estimate.text(rows_of(results, PARTS)))
    PAGE.write_text(report.with_block(page, "growth", report.table(rows_of(results, GROWTH), is_judged=False)))
    PLOT.write_text(report.plot(compared))
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"{', '.join(PARTS)}; or none, to redraw")
    parts = [part for part in parser.parse_args().parts if part != "none"]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part called {min(unknown)!r}; choose from {', '.join(PARTS)}")
    forget_host_settings()
    results, failed = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}, []
    for part in parts:
        if (rows := measured(part)) is None:
            failed.append(part)
        elif rows:
            results[part] = {"machine": this_machine(), "rows": rows}
            # At once, so that an interrupted run loses only the part that it was in.
            publish(results)
    publish(results)
    print(report.table(rows_of(results, PARTS)))
    if failed:
        sys.exit(f"These parts failed, and show their earlier rows: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
