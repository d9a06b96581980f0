import os

import numpy as np

import oarlock_mx as mx

_TF32 = 5e-3


def allowing_tf32(tolerance):
    """A GPU's float32 products keep about three digits, unless TF32 is turned off. Equality stays equality."""
    rounds = mx.current_context()._device.kind == "gpu" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return max(tolerance, _TF32) if rounds and tolerance else tolerance


def assert_close(actual, expected, tolerance=1e-5, where="result", dtypes=True):
    """Compare nested dicts and lists of arrays and plain values. `tolerance` is relative to an array's scale."""
    tolerance = allowing_tf32(tolerance)
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, f"{where}[{key!r}]", dtypes)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected)):
            assert_close(*pair, tolerance, f"{where}[{index}]", dtypes)
    elif isinstance(expected, np.ndarray):
        assert actual.shape == expected.shape, where
        assert not dtypes or actual.dtype == expected.dtype, f"{where}: {actual.dtype} is not {expected.dtype}"
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        scale = max(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=where)
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=where)
    else:
        assert actual == expected, where
