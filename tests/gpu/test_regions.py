"""The CUDA kernels over regions and of deformable convolution, against the CPU's."""

import pytest

import oarlock_mx as mx
from oarlock_engine.backends.kernel import Site
from oarlock_engine.backends.lookup import tuned_backend
from oarlock_engine.ir.arrays import FLOAT32, Layout, Spec
from oarlock_engine.operators.detection.roi_align import ROIAlign
from tests.operators.cases.deformable import deformable
from tests.operators.random_regions import POOLINGS, convolution_arguments, pooling_arguments
from tests.operators.running import arguments_of, run_case
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
seeds = pytest.mark.parametrize("seed", range(3))


def check(arguments):
    with mx.cpu():
        expected = run_case(mx, *arguments)
    assert_close(run_case(mx, *arguments), expected, 1e-4)


@seeds
@pytest.mark.parametrize("op", POOLINGS)
def test_pooling(op, seed):
    check(pooling_arguments(op, seed))


@seeds
@pytest.mark.parametrize("modulated", [False, True])
def test_convolution(modulated, seed):
    check(convolution_arguments(modulated, seed))


def test_convolution_in_several_parts(monkeypatch):
    monkeypatch.setattr("oarlock_engine.backends.cuda.deformable.MOST_SAMPLES", 1)
    check(arguments_of(deformable((3, 3, 7, 8), 4, (3, 3), True, pad=(1, 1)), "float32"))


@pytest.mark.parametrize(("trains", "kernel"), [(True, "host"), (False, "cuda")])
def test_a_deterministic_job_adds_nothing_atomically(trains, kernel, gpu):
    data, rois, output = (Spec(shape, FLOAT32) for shape in [(1, 4, 6, 6), (3, 5), (3, 4, 2, 2)])
    op = ROIAlign(pooled_size=(2, 2), spatial_scale=0.5)
    site = Site(op, gpu, (data, rois), (output,), (Layout.PLAIN,) * 2, trains, (trains, False), deterministic=True)
    assert tuned_backend(gpu).dispatch(site, "pool").name == kernel
