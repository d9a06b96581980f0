"""The comparison that most other tests rest on."""

import numpy as np
import pytest

from tests.support.compare import assert_close


@pytest.mark.parametrize("tolerance", [1e-5, 0.04])
@pytest.mark.parametrize("small", [np.array([2e-6, -1e-6]), 2e-6])
def test_zeros_do_not_pass_for_small_values(small, tolerance):
    assert_close({"gradient": small * (1 + tolerance / 2)}, {"gradient": small}, tolerance)
    with pytest.raises(AssertionError, match="gradient"):
        assert_close(
            {"output": np.ones(2), "gradient": small * 0}, {"output": np.ones(2), "gradient": small}, tolerance
        )


def test_noise_passes_for_zero_unless_the_test_asks_for_less():
    assert_close([np.array([3e-6])], [np.array([1e-15])])
    assert_close([np.array([1e-6])], [np.array([-1e-6])], noise=2e-6)
    for tolerance in (0, 1e-6):
        with pytest.raises(AssertionError):
            assert_close([np.array([3e-6])], [np.array([1e-15])], tolerance)
