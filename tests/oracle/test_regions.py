import pytest

from tests.operators.random_regions import POOLINGS, convolution_arguments, pooling_arguments
from tests.operators.running import run_case

seeds = pytest.mark.parametrize("seed", range(12))


@seeds
@pytest.mark.parametrize("op", POOLINGS)
def test_pooling(op, seed, agree):
    agree(run_case, *pooling_arguments(op, seed))


@seeds
def test_deformable_convolution(seed, agree):
    agree(run_case, *convolution_arguments(False, seed))


@seeds
def test_modulated_convolutions_forward(seed, agree):
    agree(run_case, *convolution_arguments(True, seed)[:-1], [])
