"""Processes that stand by for a job."""

import os
import subprocess
import sys

import psutil

from oarlock_workers.cluster import standby
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.ray_cluster import eventually


def test_a_job_gets_a_process_that_stood_by_and_it_ends_with_the_job(client):
    def standing_by():
        return {process.pid for process in standby.standing_by(psutil.Process())}

    def say_which(*_):
        print("process", os.getpid())

    eventually(lambda: len(standing_by()) >= 5)
    before = standing_by()
    job = client.submit(jobs.classifier(passing_through(say_which)), train=jobs.rows(), batch_size=64, workers=1)
    job.wait(timeout=120, progress=False)
    (used,) = {int(line.text.split()[1]) for line in job.logs() if line.text.startswith("process")}
    assert used in before
    eventually(lambda: not psutil.pid_exists(used))


def test_what_is_loaded_ahead_leaves_cuda_alone():
    check = f"import sys, {standby.PRELOADED}; sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=120)
