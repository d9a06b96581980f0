"""A job's script, run as its worker runs it, but with no cluster."""

import os
import tempfile
from pathlib import Path

from oarlock_jobs.training.reports import EpochReport, ProgressReport
from oarlock_workers.scripts.script_order import ScriptOrder
from oarlock_workers.scripts.script_process import ScriptProcess


def run_as_worker(folder, arguments=(), shards=1, **options):
    """Gives the log of `main.py`, and its reports by step and by epoch."""
    sizes = {"workers": 1, "shards": shards, "replicas": 1, "deadline": 60}
    order = ScriptOrder(script="main.py", is_module=False, arguments=arguments, device="cpu", **sizes, **options)
    kept = os.dup(1), os.dup(2)
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "worker.log")).open("ab") as file:
        script = ScriptProcess(order, folder, log)
        try:
            for number in (1, 2):
                os.dup2(file.fileno(), number)
            failure = script.run()
        finally:
            for number, descriptor in enumerate(kept, 1):
                os.dup2(descriptor, number)
                os.close(descriptor)
        text = log.read_text()
    assert failure is None, text
    reports = [report for figures in script.new_figures(True) for report in figures.reports]
    return text, *([each for each in reports if isinstance(each, kind)] for kind in (ProgressReport, EpochReport))
