"""Changes of colour, in RGB or grey images. Integers are held to their range, and lose their fractions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from oarlock_engine.ir.arrays import Array, DType, MaybeArray
from oarlock_engine.ir.keys import normal, uniform
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.image.images import (
    ImageOperator,
    RandomImageOperator,
    as_floats,
    require_images,
    within,
)
from oarlock_engine.operators.math.tables import define
from oarlock_engine.support.errors import EngineError
from oarlock_engine.support.imaging import IMAGENET_EIGENVALUES, IMAGENET_EIGENVECTORS, LUMA

_PIXELS = (-3, -2)


def _require_colours(shapes: Shapes) -> None:
    require_images(shapes[0])
    if shapes[0][-1] not in (1, 3):
        raise EngineError(f"data {shapes[0]} must have 1 or 3 channels, in its last axis.")


def _channels(images: Array) -> list[Array]:
    return [images[..., channel : channel + 1] for channel in range(images.shape[-1])]


def _grey(images: Array) -> Any:
    return images if images.shape[-1] == 1 else sum(own * share for own, share in zip(_channels(images), LUMA))


def _grey_gradient(xp: Any, grad: Array) -> Array:
    """From the gradient of an image whose every channel is the grey."""
    total = grad.sum(axis=-1, keepdims=True)
    return total if grad.shape[-1] == 1 else xp.concatenate([total * share for share in LUMA], axis=-1)


class _Hues:
    """Pixels turned about the colour wheel. Each keeps its highest and lowest value, and so its lightness."""

    def __init__(self, xp: Any, images: Array, turns: Array) -> None:
        self._xp, self._channels = xp, _channels(images)
        red, green, blue = self._channels
        self._high, self._low = xp.maximum(xp.maximum(red, green), blue), xp.minimum(xp.minimum(red, green), blue)
        self._spread = self._high - self._low
        self._is_highest = self._first_that_is(self._high)
        is_red, is_green, _ = self._is_highest
        # In sixths of a turn: how far the hue leans from the highest channel's, and where that channel's lies.
        lean = xp.where(is_red, green - blue, xp.where(is_green, blue - red, red - green))
        self._lean = lean / xp.where(self._spread > 0, self._spread, 1)
        hue = xp.where(is_red, self._lean, xp.where(is_green, self._lean + 2, self._lean + 4)) + 6 * turns
        self._offsets = xp.concatenate([(hue + (3 - primary)) % 6 - 3 for primary in (0, 2, 4)], axis=-1)
        self._shares = xp.clip(2 - abs(self._offsets), 0, 1)

    def _first_that_is(self, value: Array) -> list[Array]:
        red, green = (channel == value for channel in self._channels[:2])
        return [red, green & ~red, ~(red | green)]

    def turned(self) -> Array:
        return self._low + self._spread * self._shares

    def gradient(self, grad: Array) -> Array:
        xp = self._xp
        slopes = xp.where((self._shares > 0) & (self._shares < 1), -xp.sign(self._offsets), 0)
        of_lean = (grad * slopes).sum(axis=-1, keepdims=True)
        of_high = (grad * self._shares).sum(axis=-1, keepdims=True) - of_lean * self._lean
        of_low = grad.sum(axis=-1, keepdims=True) - of_high
        highest, lowest = self._is_highest, self._first_that_is(self._low)
        each = [
            highest[at] * of_high + lowest[at] * of_low + highest[at - 1] * of_lean - highest[at - 2] * of_lean
            for at in range(3)
        ]
        return xp.where(self._spread > 0, xp.concatenate(each, axis=-1), grad)


class Change(NamedTuple):
    apply: Callable[[Any, Array, Array], Array]
    """Of `xp`, the images, and a factor for each."""
    gradient: Callable[[Any, Array, Array, Array], Array]
    """Of those and the result's gradient."""


BRIGHTNESS = Change(lambda xp, images, factor: images * factor, lambda xp, images, factor, grad: grad * factor)
CONTRAST = Change(
    lambda xp, images, factor: images * factor + (1 - factor) * _grey(images).mean(axis=_PIXELS, keepdims=True),
    lambda xp, images, factor, grad: (
        grad * factor + (1 - factor) * _grey_gradient(xp, grad.mean(axis=_PIXELS, keepdims=True))
    ),
)
SATURATION = Change(
    lambda xp, images, factor: images * factor + (1 - factor) * _grey(images),
    lambda xp, images, factor, grad: grad * factor + (1 - factor) * _grey_gradient(xp, grad),
)
HUE = Change(
    lambda xp, images, turns: _Hues(xp, images, turns).turned(),
    lambda xp, images, turns, grad: _Hues(xp, images, turns).gradient(grad),
)


class Step(NamedTuple):
    change: Change
    factor: Array
    applies: MaybeArray = None
    """For each image. None means to all."""


class Jitter(RandomImageOperator):
    reads = ("grad", "data", "draws")

    def steps(self, call: Call, draws: Array) -> list[Step]:
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        _require_colours(shapes)
        return super().output_shapes(shapes)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        draws, images = uniform(call.xp, call.key, call.outputs[1].shape), as_floats(inputs[0])
        for step in self._effective_steps(call, draws):
            images = _after(call.xp, step, images, inputs[0].dtype)
        return [images, draws]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, steps = call.xp, grads[0], self._effective_steps(call, outputs[1])
        stages = [as_floats(inputs[0])]
        for step in steps[:-1]:
            stages.append(_after(xp, step, stages[-1], inputs[0].dtype))
        for step, images in reversed(list(zip(steps, stages))):
            earlier = step.change.gradient(xp, images, step.factor, grad)
            grad = earlier if step.applies is None else xp.where(step.applies, earlier, grad)
        return [grad]

    def _effective_steps(self, call: Call, draws: Array) -> list[Step]:
        is_grey = call.inputs[0].shape[-1] == 1
        return [step for step in self.steps(call, draws) if not (is_grey and step.change in (SATURATION, HUE))]


def _after(xp: Any, step: Step, images: Array, dtype: DType) -> Array:
    changed = step.change.apply(xp, images, step.factor)
    if dtype.kind in "iu":
        # The way round the wheel leaves whole numbers a hair too low, and a whole turn must change nothing.
        changed = xp.rint(changed) if step.change is HUE else xp.trunc(within(xp, changed, dtype))
    return changed if step.applies is None else xp.where(step.applies, changed, images)


class OneChange(Jitter):
    change: ClassVar[Change]

    def steps(self, call: Call, draws: Array) -> list[Step]:
        op: Any = self
        return [Step(self.change, op.min_factor + (op.max_factor - op.min_factor) * draws[0])]


for _name, _change, _what in (
    ("brightness", BRIGHTNESS, "values scaled by a random factor"),
    ("contrast", CONTRAST, "distances from its mean grey scaled by a random factor"),
    ("saturation", SATURATION, "pixels' distances from their own grey scaled by a random factor"),
    ("hue", HUE, "hues moved by a random number of whole turns"),
):
    _factors = {"min_factor": float, "max_factor": float}
    define(OneChange, f"_image_random_{_name}", f"An image with its {_what}.", change=_change, __annotations__=_factors)


@register("_image_random_color_jitter")
class RandomColorJitterOp(Jitter):
    """Four changes in a random order: three by a factor of 1 give or take their amount, and up to `hue` turns."""

    brightness: float
    contrast: float
    saturation: float
    hue: float

    draw_count = 8

    def steps(self, call: Call, draws: Array) -> list[Step]:
        amounts, wanted = (self.brightness, self.contrast, self.saturation, self.hue), []
        for change, most, draw in zip((BRIGHTNESS, CONTRAST, SATURATION, HUE), amounts, draws):
            least = 1 - most if change is HUE else max(1 - most, 0)
            if most > 0:
                wanted.append(Step(change, least + (1 + most - least) * draw))
        order = call.xp.argsort(draws[4 : 4 + len(wanted)], axis=0)
        if call.device.kind == "cpu" and order.size == len(wanted):
            return [wanted[at] for at in order.ravel()]
        # Images differ in their order, and a GPU would stall to look. So each place has every change, and keeps one.
        return [step._replace(applies=chosen == at) for chosen in order for at, step in enumerate(wanted)]


def _lit(xp: Any, images: Array, amounts: Sequence[Any]) -> Array:
    if images.shape[-1] == 1:
        return images
    directions = (IMAGENET_EIGENVECTORS * IMAGENET_EIGENVALUES).tolist()
    shifts = (sum(weight * amount for weight, amount in zip(row, amounts)) for row in directions)
    lit = xp.concatenate([own + shift for own, shift in zip(_channels(as_floats(images)), shifts)], axis=-1)
    return within(xp, lit, images.dtype)


@register("_image_adjust_lighting")
class AdjustLighting(ImageOperator):
    """An image plus `alpha` deviations along each of the three principal components of ImageNet's colours."""

    alpha: tuple[float, ...]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        _require_colours(shapes)
        if len(self.alpha) != 3:
            raise EngineError(f"alpha must have 3 values, but it is {self.alpha}.")
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_lit(call.xp, inputs[0], self.alpha)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return grads[:1]


@register("_image_random_lighting")
class RandomLightingOp(RandomImageOperator):
    """`adjust_lighting` by normal amounts of deviation `alpha_std` (Krizhevsky et al., 2012)."""

    alpha_std: float = 0.05

    draw_count = 3

    def output_shapes(self, shapes: Shapes) -> Shapes:
        _require_colours(shapes)
        return super().output_shapes(shapes)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        draws = normal(call.xp, call.key, call.outputs[1].shape)
        return [_lit(call.xp, inputs[0], list(draws * self.alpha_std)), draws]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return grads[:1]
