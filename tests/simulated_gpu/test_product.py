"""The GPU path on the strict stand-in, and its sources through the real NVRTC: `make test-simulated`."""

import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import simulated_gpu
from tests.scripts.programs import write_program
from tests.scripts.test_contexts import SCENARIOS
from tests.scripts.test_scripts import command, weights_in
from tests.support.compare import assert_close

pytestmark = [pytest.mark.simulated, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
ON_GPUS = [
    "imperative-context=1",
    "trainer-hybrid=True-each=True-custom=True",
    "large_push",
    "metrics_of_many_classes",
    "sync_batch_norm-hybrid=True",
    "trainer-optimizer=own",
    "executors-on_store=True",
    "module-contexts=(0, 1, 2)-adds=True",
    "groups",
    "sparse_tables-api=gluon",
    "sparse_tables-api=module",
    "gradient_penalty",
    "classifier_split_by_class",
]
SUITES = {
    "operators": ["tests/operators", "-k", "gpu"],
    "api and training": ["tests/api", "tests/workers", "-k", "gpu"],
    "tuned path": ["tests/gpu", "--ignore=tests/gpu/test_demo.py"],
}
WITHOUT_PRODUCTS = "formula or chain or pooling or test_detection or test_regions"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """Runs Python on two simulated GPUs, once for each command. `sources` then holds all the CUDA that it ran."""
    done = {}

    def run(*arguments, tf32=0):
        if arguments not in done:
            environment = simulated_gpu.environment(
                SIMULATED_GPUS=2, SIMULATED_GPU_SOURCES=run.sources, XDG_CACHE_HOME=cache, NVIDIA_TF32_OVERRIDE=tf32
            )
            done[arguments] = subprocess.run(
                [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
            )
        return done[arguments]

    run.sources, cache = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("cache")
    return run


@pytest.fixture(scope="module")
def suites(simulated):
    """Each one's finished process. Two run at a time."""
    # A tuned kernel that gives way warns, and must not pass for one that works.
    command = ["-m", "pytest", "-q", "--tb=short", "-W", "error::UserWarning"]
    with ThreadPoolExecutor(2) as threads:
        return dict(zip(SUITES, threads.map(lambda arguments: simulated(*command, *arguments), SUITES.values())))


@pytest.mark.parametrize("name", SUITES)
def test_the_suite_passes_on_the_strict_device(name, suites):
    done = suites[name]
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5_000:]


def test_the_doctor_tries_every_family_on_every_card(simulated):
    done = simulated("-m", "oarlock", "doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    for check in ("convolution, bfloat16 (cudnn)", "attention, bfloat16 (cudnn)", "CUDA graphs"):
        assert done.stdout.count(f"ok      {check}") == 2


def test_the_gpu_check_trains_the_demo_and_writes_its_report(simulated, tmp_path):
    report = tmp_path / "report.md"
    done = simulated(
        "tests/gpu/check.py", "--only", "resnet20, oarlock|demo", "--batch", "2", "--report", str(report), tf32=1
    )
    assert done.returncode == 0, report.read_text()
    assert "simulated" in report.read_text().splitlines()[0].lower()
    assert '"Convolution: cudnn": 21' in report.read_text()
    assert "| The demo | ok |" in report.read_text()


@pytest.mark.usefixtures("suites")
def test_every_source_compiles(simulated):
    """Each file for both architectures, and its other variants for one or the other."""
    from tests.simulated_gpu.nvrtc import compile_for

    architectures = ("sm_80", "sm_90")
    sources = [path.read_text() for path in sorted(simulated.sources.iterdir())]
    wanted = set(zip(sources, itertools.cycle(architectures)))
    for path in (ROOT / "engine/oarlock_engine/backends/cuda/sources").glob("*.cu"):
        text = path.read_text()
        found = [source for source in sources if text in source]
        assert found, f"No test ran {path.name}."
        wanted.update(itertools.product(found[:1], architectures))
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda pair: compile_for(*pair), wanted))


def test_the_tuned_path_passes_with_tf32_as_on_a_card(simulated):
    done = simulated(
        "-m", "pytest", "-q", "--tb=short", *SUITES["tuned path"], "-k", f"not ({WITHOUT_PRODUCTS})", tf32=1
    )
    assert done.returncode == 0, done.stdout[-20_000:]


@pytest.mark.parametrize("nccl", ["0", "1"])
def test_a_script_gives_the_cpus_weights_on_two_gpu_workers(nccl, tmp_path):
    folder, weights = write_program(tmp_path), []
    for flags in (["--device", "cpu", "--shards", "2"], []):
        done = command(
            folder,
            "run",
            *flags,
            "train.py",
            "route",
            **simulated_gpu.environment(SIMULATED_GPUS=2, NVIDIA_TF32_OVERRIDE=0, OARLOCK_NCCL=nccl),
        )
        assert done.returncode == 0, done.stderr
        weights.append(weights_in(folder))
    assert "running on 2 GPU workers" in done.stderr
    assert ("summed by NCCL" in done.stdout) == (nccl == "1")
    assert_close(*weights, 1e-4)


def test_every_context_computes_on_its_own_gpu_worker(tmp_path):
    results = []
    for flags in (["--device", "cpu"], []):
        environment = simulated_gpu.environment(SIMULATED_GPUS=2, NVIDIA_TF32_OVERRIDE=0)
        done = command(tmp_path, "run", *flags, str(SCENARIOS), "results", *ON_GPUS, **environment)
        assert done.returncode == 0, done.stderr
        results.append(pickle.loads((tmp_path / "results").read_bytes()))
    (on_host, _), (on_gpus, processes) = results
    assert {name: text for name, text in on_gpus.items() if isinstance(text, str)} == {}
    assert_close(on_gpus, on_host, 1e-3)
    assert processes["block"] == [False, True, False]
