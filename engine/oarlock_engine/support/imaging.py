"""What the image operators and the image readers both need: OpenCV, and the facts about colour."""

import functools
from typing import Any

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours, one in each column, and their standard deviations.
IMAGENET_EIGENVALUES = np.array([55.46, 4.794, 1.148])
IMAGENET_EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]])


@functools.cache
def opencv() -> Any:
    """Loaded at its first use. Readers have threads or processes of their own, and its pool can hang after a fork."""
    import cv2

    cv2.setNumThreads(0)
    return cv2
