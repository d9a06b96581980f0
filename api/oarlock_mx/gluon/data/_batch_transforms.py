"""Giving a dataset's last transforms many images at a time. For a small image, a call costs more than its pixels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock_engine.runtime.randomness import Draws, current_stream, drawing
from oarlock_mx import ndarray
from oarlock_mx.gluon.data.dataset import _on_first, _Selection, _Transformed
from oarlock_mx.gluon.data.vision import transforms
from oarlock_mx.gluon.nn import HybridSequential, Sequential
from oarlock_mx.ndarray.ndarray import NDArray, invoke

Step = Callable[[Any], Any]

_VALUES_AT_A_TIME = 2**18
"""What passes from one transform to the next should stay in the cache."""
# By their exact types, since a subclass may do anything.
_CHAINS = (transforms.Compose, Sequential, HybridSequential)
_RANDOM = (
    *(transforms.RandomFlipLeftRight, transforms.RandomFlipTopBottom),
    *(transforms.RandomBrightness, transforms.RandomContrast, transforms.RandomSaturation, transforms.RandomHue),
    *(transforms.RandomColorJitter, transforms.RandomLighting),
)
"""Each is one operator, which takes one key."""
_ON_BATCHES = (*_RANDOM, transforms.Cast, transforms.ToTensor, transforms.Normalize)
"""They keep an image's size."""
_OPERATORS = (*_ON_BATCHES, transforms.Resize, transforms.CropResize)


class SplitTransform(NamedTuple):
    """A dataset that `transform_first` made, taken apart."""

    untransformed: Any
    each: list[Step]
    together: list[Any]

    def batch(self, indices: Sequence[Any], stack: Callable[[list[Any]], Any]) -> Any:
        """What `stack` would make of the dataset's samples."""
        images, others, keys = [], [], []
        next_key, random_steps = current_stream().next_key, [each for each in self.together if type(each) in _RANDOM]
        for index in indices:
            sample = self.untransformed[index]
            image, *rest = sample if isinstance(sample, tuple) else (sample,)
            for step in self.each:
                image = step(image)
            # A dataset or a step may fill the same array for each sample.
            images.append(image.copy() if isinstance(image, NDArray) else image)
            others.append(tuple(rest))
            keys.append([next_key() for _ in random_steps])
        if not _are_alike(images):
            ready = [self._finished(image, [own]) for image, own in zip(images, keys)]
            return stack([(image, *rest) if rest else image for image, rest in zip(ready, others)])
        count = max(_VALUES_AT_A_TIME // images[0].size, 1)
        runs = (slice(at, at + count) for at in range(0, len(images), count))
        parts = [self._finished(stack(images[run]), keys[run]) for run in runs]
        batch = parts[0] if len(parts) == 1 else invoke("concat", parts, {"dim": 0})
        return [batch, *stack(others)] if any(map(len, others)) else batch

    def _finished(self, images: Any, keys: list[list[int]]) -> Any:
        """A row of `keys` has those that an image would have taken alone."""
        columns = zip(*keys)
        for block in self.together:
            with drawing(Draws(next(columns), by_image=True) if type(block) in _RANDOM else None):
                images = _called(block, images)
        return images


def split_transform(dataset: Any) -> SplitTransform | None:
    """None unless the last thing that is done to a sample is a transform that takes batches."""
    if type(dataset) is _Selection:
        split = split_transform(dataset._whole)
        return split and split._replace(untransformed=_Selection(split.untransformed, dataset._data))
    function = dataset._function if type(dataset) is _Transformed else None
    if not (isinstance(function, functools.partial) and function.func is _on_first):
        return None
    blocks = _flattened(function.args[0])
    first = len(blocks)
    while first and _is_plain(blocks[first - 1], _ON_BATCHES):
        first -= 1
    # Hybridized, a single operator would gain nothing, and take a plan for each size of image.
    steps = [functools.partial(_called, each) if _is_plain(each, _OPERATORS) else each for each in blocks[:first]]
    return SplitTransform(dataset._data, steps, blocks[first:]) if first < len(blocks) else None


def _is_plain(block: Any, kinds: tuple[type, ...]) -> bool:
    """A hook expects to be called for each image."""
    if type(block) not in kinds:
        return False
    return not (block._forward_hooks or block._forward_pre_hooks or getattr(block, "_op_hook", None))


def _flattened(block: Any) -> list[Any]:
    if not _is_plain(block, _CHAINS):
        return [block]
    blocks = [inner for child in block for inner in _flattened(child)]
    is_one_graph = getattr(block, "_active", False) and not all(_is_plain(each, _OPERATORS) for each in blocks)
    return [block] if is_one_graph else blocks


def _called(block: Any, images: Any) -> Any:
    # The block itself says what is wrong with anything else.
    return block.hybrid_forward(ndarray, images) if isinstance(images, NDArray) else block(images)


def _are_alike(images: list[Any]) -> bool:
    if not images or not all(isinstance(image, NDArray) for image in images):
        return False
    kinds = {(image.shape, image.dtype) for image in images}
    return len(kinds) == 1 and images[0].ndim == 3 and images[0].size > 0
