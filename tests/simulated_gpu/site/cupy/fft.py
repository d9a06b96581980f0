"""The Fourier transform."""

import numpy as np

from cupy._array import computed, require_array
from cupy._streams import is_capturing

__all__ = ["fft"]


def fft(a, axis=-1):
    if is_capturing():
        raise NotImplementedError("A graph would keep no hold on this plan of cuFFT.")
    return computed(lambda values: np.fft.fft(values, axis=axis), require_array(a))
