"""The random changes of colour, an image at a time, on planes of floats that stay in the cache."""

from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, compiled_exactly, inlined
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.ir.keys import uniform
from oarlock_engine.operators.image.colours import BRIGHTNESS, CONTRAST, HUE, SATURATION, Jitter
from oarlock_engine.support.imaging import LUMA

_single = np.float32
_CHANGES = (BRIGHTNESS, CONTRAST, SATURATION, HUE)
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(len(_CHANGES))
_RED, _GREEN, _BLUE = LUMA
_ZERO, _ONE, _TWO, _THREE, _FOUR, _SIX, _FULL = np.array([0, 1, 2, 3, 4, 6, 255], np.float32)


@inlined
def _within(value: Any, high: Any) -> Any:
    """A NaN stays."""
    value = _ZERO if value < _ZERO else value
    return high if value > high else value


@inlined
def _share(hue: Any) -> Any:
    return _within(_TWO - abs(hue - _SIX * np.floor(hue / _SIX) - _THREE), _ONE)


@compiled
def _mean_grey(reds: Array, greens: Array, blues: Array) -> Any:
    total = 0.0
    for pixel in range(len(reds)):
        total += reds[pixel] * _RED + greens[pixel] * _GREEN + blues[pixel] * _BLUE
    return _single(total / len(reds))


@compiled_exactly
def _jitter(
    images: Array, results: Array, planes: Array, changes: Array, factors: Array, applies: Array, is_whole: bool
) -> None:
    """`factors` and `applies` have a row for each of `changes`, and a column for each image."""
    reds, greens, blues = planes[0], planes[1], planes[2]
    for number in range(len(images)):
        image, result = images[number], results[number]
        for pixel in range(len(reds)):
            reds[pixel], greens[pixel], blues[pixel] = image[3 * pixel], image[3 * pixel + 1], image[3 * pixel + 2]
        for step in range(len(changes)):
            if not applies[step, number]:
                continue
            change, factor = changes[step], factors[step, number]
            if change == _HUE:
                for pixel in range(len(reds)):
                    red, green, blue = reds[pixel], greens[pixel], blues[pixel]
                    high = np.maximum(np.maximum(red, green), blue)
                    low = np.minimum(np.minimum(red, green), blue)
                    lean = green - blue if red == high else blue - red if green == high else red - green
                    centre = _ZERO if red == high else _TWO if green == high else _FOUR
                    hue = lean / (high - low if high > low else _ONE) + centre + _SIX * factor
                    reds[pixel] = low + (high - low) * _share(hue + _THREE)
                    greens[pixel] = low + (high - low) * _share(hue + _ONE)
                    blues[pixel] = low + (high - low) * _share(hue - _ONE)
            elif change == _SATURATION:
                for pixel in range(len(reds)):
                    red, green, blue = reds[pixel], greens[pixel], blues[pixel]
                    grey = (_ONE - factor) * (red * _RED + green * _GREEN + blue * _BLUE)
                    reds[pixel], greens[pixel], blues[pixel] = (
                        red * factor + grey,
                        green * factor + grey,
                        blue * factor + grey,
                    )
            offset = (_ONE - factor) * _mean_grey(reds, greens, blues) if change == _CONTRAST else _ZERO
            scale = factor if change in (_BRIGHTNESS, _CONTRAST) else _ONE
            for channel in range(3):
                plane = planes[channel]
                for pixel in range(len(plane)):
                    value = plane[pixel] * scale + offset
                    if is_whole:
                        value = np.rint(value) if change == _HUE else np.trunc(_within(value, _FULL))
                    plane[pixel] = value
        for pixel in range(len(reds)):
            result[3 * pixel], result[3 * pixel + 1], result[3 * pixel + 2] = reds[pixel], greens[pixel], blues[pixel]


class PlanarJitter(Kernel[Jitter]):
    name = "planar"

    @classmethod
    def serves(cls, site: Site[Jitter]) -> bool:
        images = site.inputs[0]
        return images.dtype in (np.uint8, FLOAT32) and images.shape[-1] == 3 and not any(site.needs_grad)

    def __init__(self, site: Site[Jitter]) -> None:
        super().__init__(site)
        *_, height, width, channels = site.inputs[0].shape
        self.input_layouts = [Layout.PLAIN]
        self.forward_scratch = [Spec((channels, height * width), FLOAT32)]

    def bind_forward(self, operands: Operands) -> Work:
        call, (planes,) = operands.call, operands.scratch
        images, results = (each[0].reshape(-1, planes.size) for each in (operands.inputs, operands.outputs))

        def run() -> None:
            steps = self.op.steps(call, uniform(np, call.key, call.outputs[1].shape))
            changes = np.array([_CHANGES.index(step.change) for step in steps], np.int64)
            factors, applies = (np.ones((len(steps), len(images)), dtype) for dtype in (FLOAT32, np.bool_))
            for row, step in enumerate(steps):
                factors[row] = step.factor.ravel()
                if step.applies is not None:
                    applies[row] = step.applies.ravel()
            _jitter(images, results, planes, changes, factors, applies, images.dtype == np.uint8)

        return run
