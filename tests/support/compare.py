import os

import numpy as np

import oarlock_mx as mx

_TF32 = 5e-3
_EPSILON = float(np.finfo(np.float32).eps)


def allowing_tf32(tolerance):
    """A GPU's float32 products keep about three digits, unless TF32 is turned off. Equality stays equality."""
    rounds = mx.current_context()._device.kind == "gpu" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return max(tolerance, _TF32) if rounds and tolerance else tolerance


def _allowed(scale, tolerance, noise):
    # A test that asks for less than the noise gets what it asks for.
    least = min(noise / tolerance, 1) if tolerance else 0
    return allowing_tf32(tolerance) * (max(scale, least) if scale > noise else 1)


def assert_close(actual, expected, tolerance=1e-5, where="result", dtypes=True, noise=_EPSILON):
    """Compare nested dicts and lists of arrays and plain values.

    `tolerance` is relative to the largest value in each expected array, and a difference within `noise` passes too.
    What is zero in theory, such as the gradient of a bias before BatchNorm, comes out as the rounding of larger terms.
    So an expected array that is all within `noise` has no scale of its own, and is held to `tolerance` itself.
    """
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, f"{where}[{key!r}]", dtypes, noise)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected)):
            assert_close(*pair, tolerance, f"{where}[{index}]", dtypes, noise)
    elif isinstance(expected, np.ndarray):
        assert actual.shape == expected.shape, where
        assert not dtypes or actual.dtype == expected.dtype, f"{where}: {actual.dtype} is not {expected.dtype}"
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=_allowed(scale, tolerance, noise), err_msg=where)
    elif isinstance(expected, float):
        scale = abs(expected) if np.isfinite(expected) else 0
        np.testing.assert_allclose(actual, expected, rtol=0, atol=_allowed(scale, tolerance, noise), err_msg=where)
    else:
        assert actual == expected, where
