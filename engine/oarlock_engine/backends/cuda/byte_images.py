"""One launch from a batch of bytes to the dtype and the layout that the first layer reads."""

import numpy as np

from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.backends.cuda.launching import assemble, launch_over
from oarlock_engine.backends.trial import poisoned
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.ir.devices import Device


def normalize(target: Array, images: ByteImages) -> None:
    count, channels, height, width = images.shape
    area, source = height * width, assemble("byte_images", T=target.dtype)
    strides = (1, area) if target.flags.c_contiguous else (channels, 1)
    arguments = (images.pixels, images.settings, target, np.int64(count * area), area, channels, *strides)
    launch_over(count * area, source, "normalize_bytes", *arguments)()


def complaint(device: Device) -> str | None:
    rng = np.random.default_rng(0)
    pixels, settings = rng.integers(0, 256, (3, 19, 17, 3), np.uint8), rng.normal(size=(3, 3, 4)).astype(FLOAT32)
    images, expected = (
        ByteImages(device.array(pixels), device.array(settings)),
        ByteImages(pixels, settings).normalized(),
    )
    for layout in (Layout.PLAIN, Layout.CHANNELS_LAST):
        with device.active():
            normalize(target := poisoned(device, Spec(images.shape, FLOAT32), layout), images)
        if not (error := relative_error(device, target, expected)) <= 1e-5:
            return f"its result differs from the host's by {error:.2g} of its size"
    return None
