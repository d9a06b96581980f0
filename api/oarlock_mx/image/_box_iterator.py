"""Batches of images with their boxes."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.data import boxes, codec
from oarlock_engine.data.files import PathName
from oarlock_engine.support import imaging
from oarlock_engine.support.errors import FormatError
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.image._augmenters import IMAGENET_MEAN, IMAGENET_STD, ForceResizeAug, by_channel
from oarlock_mx.image._box_augmenters import CreateDetAugmenter, Scene
from oarlock_mx.image._functions import on_host
from oarlock_mx.image._iterator import ImageIter, Item
from oarlock_mx.io._base import DataDesc
from oarlock_mx.ndarray.ndarray import NDArray


class ImageDetIter(ImageIter):
    """An `ImageIter` for detection, whose augmenters come from `CreateDetAugmenter(**kwargs)` by default.

    A batch's labels are (images, objects, values): each object's class and edges, and -1 in the rows left over.
    """

    _default_augmenters = staticmethod(CreateDetAugmenter)

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathName | None = None,
        path_imglist: PathName | None = None,
        path_root: PathName | None = None,
        path_imgidx: PathName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        files = path_imgrec, path_imglist, path_root, path_imgidx
        rows = shuffle, part_index, num_parts
        names = data_name, label_name
        super().__init__(
            batch_size, data_shape, 1, *files, *rows, aug_list, imglist, *names, "float32", last_batch_handle, **kwargs
        )
        self._own_steps = list(self.auglist) if aug_list is None else []
        self.label_shape = self._room_for_labels()
        self.reshape(label_shape=self.label_shape)

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """The default augmenters follow `data_shape`. `label_shape` may only make room for more objects."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [DataDesc(self.provide_data[0][0], (self.batch_size, *data_shape))]
            for step in self._own_steps:
                if isinstance(stretch := getattr(step, "augmenter", None), ForceResizeAug):
                    step.augmenter = ForceResizeAug((data_shape[2], data_shape[1]), stretch.interp)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [DataDesc(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"label_shape must be ({count} objects or more, {width}), not {label_shape}.")

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Gives this iterator and `it` room for equally many objects, and returns `it`."""
        if not isinstance(it, ImageDetIter):
            raise TypeError(f"sync_label_shape takes an ImageDetIter, not {type(it).__name__}.")
        if self.label_shape[1] != it.label_shape[1]:
            raise ValueError(f"Objects have {self.label_shape[1]} values here, but {it.label_shape[1]} in the other.")
        shape = max(self.label_shape, it.label_shape)
        for iterator in (self, it):
            iterator.reshape(label_shape=shape)
        if verbose:
            logging.info("Both iterators now give labels of %s.", shape)
        return it

    def augmentation_transform(self, data: NDArray, label: np.ndarray) -> Scene:  # type: ignore[override]
        for step in self.auglist:
            data, label = step(data, label)
        return data, label

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[np.ndarray]:
        """The rest of this pass, augmented, as BGR bytes with the boxes drawn in `color` (RGB) or at random.

        `mean` and `std` undo the normalisation. `waitKey` shows each for so many milliseconds, and needs OpenCV.
        """
        mean, std = by_channel("mean", mean, IMAGENET_MEAN), by_channel("std", std, IMAGENET_STD)
        while items := self._take(1):
            with cpu():
                image, objects = self._augmented(items[0], self._decoded(items)[0])
            values = on_host(image) * (1 if std is None else std.asnumpy()) + (0 if mean is None else mean.asnumpy())
            shown = (values.clip(0, 255) if clip else values).astype(np.int64).astype(np.uint8)
            drawing = codec.swap_red_and_blue(_drawn(shown, objects, color, thickness, id2labels or {}))
            if waitKey is not None:
                _show(drawing, window_name, waitKey)
            yield drawing

    def _room_for_labels(self) -> tuple[int, ...]:
        """All parts are surveyed, so that every copy of a script binds the same shapes."""
        survey = boxes.LabelSurvey()
        for key in self._keys:
            survey.add(self._label_of(key), self._source(key))
        (width, first), *others = survey.object_widths.items()
        if others:
            raise FormatError(f"{others[0][1]} has objects of {others[0][0]} values, but {first} of {width}.")
        survey.warn()
        return max(survey.most_objects, 1), width

    def _augmented(self, item: Item, image: NDArray) -> Scene:
        self.check_valid_image([image])
        label = item.label.asnumpy() if isinstance(item.label, NDArray) else item.label
        return self.augmentation_transform(image, boxes.read_annotation(label, item.source).objects)

    def _row(self, item: Item, image: NDArray) -> tuple[np.ndarray, np.ndarray]:
        image, objects = self._augmented(item, image)
        objects = objects.asnumpy() if isinstance(objects, NDArray) else np.asarray(objects)
        if objects.shape[1:] != self.label_shape[1:] or len(objects) > self.label_shape[0]:
            raise MXNetError(
                f"{item.source} has labels of {objects.shape} once augmented, but label_shape is {self.label_shape}. "
                "reshape makes room for more objects."
            )
        label = np.full(self.label_shape, -1, np.float32)
        label[: len(objects)] = objects
        return self._data_row(item, image), label


def _drawn(
    image: np.ndarray, objects: np.ndarray, color: Sequence[int] | None, thickness: int, names: Mapping[int, str]
) -> np.ndarray:
    from PIL import Image, ImageDraw

    height, width, channels = image.shape
    canvas = Image.fromarray(image.repeat(3 // channels, axis=2))
    pen, reach = ImageDraw.Draw(canvas), (thickness + 1) // 2 * (thickness > 1)
    objects = objects[boxes.has_area(objects)]
    for kind, edges in zip(objects[:, 0].tolist(), boxes.edges_of(objects) * ((width, height) * 2)):
        left, top, right, bottom = map(int, edges)
        ink = tuple(map(int, random.choices(range(256), k=3) if color is None else color))
        frame = left - reach, top - reach, right + reach, bottom + reach
        pen.rectangle(frame, ink if thickness < 0 else None, ink, 2 * reach + 1)
        if int(kind) in names:
            pen.text((left + reach + 2, top + reach), str(names[int(kind)]), ink)
    return np.array(canvas)


def _show(drawing: np.ndarray, window_name: str, milliseconds: int) -> None:
    cv2 = imaging.opencv()
    try:
        cv2.imshow(window_name, drawing)
    except cv2.error:
        raise MXNetError(
            "waitKey opens a window, which needs opencv-python. Install it, or leave waitKey out."
        ) from None
    cv2.waitKey(milliseconds)
