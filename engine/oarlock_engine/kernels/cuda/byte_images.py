"""One launch from a batch of bytes to the dtype and the layout that the first layer reads."""

import functools

import numpy as np

from oarlock_engine.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.byte_images import ByteImages
from oarlock_engine.devices import Device
from oarlock_engine.errors import raise_if_out_of_memory
from oarlock_engine.kernels.choice import chooser_for, uses_tuned_kernels
from oarlock_engine.kernels.comparing import relative_error
from oarlock_engine.kernels.cuda.launching import TUNED_DTYPES, assemble, launch_over
from oarlock_engine.kernels.trial import poisoned


def normalize(device: Device, target: Array, images: ByteImages) -> None:
    with device.active():
        if target.dtype in TUNED_DTYPES and uses_tuned_kernels() and _has_passed(device):
            _launch(target, images)
        else:
            device.copy(target, images.normalized())


def _launch(target: Array, images: ByteImages) -> None:
    count, channels, height, width = images.shape
    area, source = height * width, assemble("byte_images", T=target.dtype)
    strides = (1, area) if target.flags.c_contiguous else (channels, 1)
    arguments = (images.pixels, images.settings, target, np.int64(count * area), area, channels, *strides)
    launch_over(count * area, source, "normalize_bytes", *arguments)()


@functools.cache
def _has_passed(device: Device) -> bool:
    if found := complaint(device):
        chooser_for(device).warn("Normalising images", "cuda", found)
    return not found


def complaint(device: Device) -> str | None:
    rng = np.random.default_rng(0)
    pixels, settings = rng.integers(0, 256, (3, 19, 17, 3), np.uint8), rng.normal(size=(3, 3, 4)).astype(FLOAT32)
    images, expected = (
        ByteImages(device.array(pixels), device.array(settings)),
        ByteImages(pixels, settings).normalized(),
    )
    try:
        for layout in (Layout.PLAIN, Layout.CHANNELS_LAST):
            with device.active():
                target = poisoned(device, Spec(images.shape, FLOAT32), layout)
                _launch(target, images)
            if not (error := relative_error(device, target, expected)) <= 1e-5:
                return f"its result differs from the host's by {error:.2g} of its size"
    except Exception as error:
        raise_if_out_of_memory(error)
        return f"{type(error).__name__}: {error}"
    return None
