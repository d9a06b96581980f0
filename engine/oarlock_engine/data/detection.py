"""ImageDetRecordIter's way from a decoded image and its objects to a row of a batch."""

import dataclasses

import numpy as np

from oarlock_engine.data import boxes, pixels
from oarlock_engine.data.options import require

_LEAST_PAD_SCALE = 1.05
_MOST_TRIALS = 100_000
_CROP_RANGES = ("scales", "aspect_ratios", "overlaps", "sample_coverages", "object_coverages")

Scene = tuple[np.ndarray, np.ndarray]
"""Bytes of (height, width, channels), and the objects that they show."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectionAugmentation:
    """The fields are MXNet's options, in the order in which they act. A tuple has a value for each crop sampler."""

    data_shape: tuple[int, ...]
    inter_method: int = pixels.LINEAR
    resize: int = -1
    random_hue_prob: float = 0
    max_random_hue: int = 0
    random_illumination_prob: float = 0
    max_random_illumination: int = 0
    random_saturation_prob: float = 0
    max_random_saturation: int = 0
    random_contrast_prob: float = 0
    max_random_contrast: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    max_crop_trials: tuple[int, ...] = (25,)
    min_crop_scales: tuple[float, ...] = (0,)
    max_crop_scales: tuple[float, ...] = (1,)
    min_crop_aspect_ratios: tuple[float, ...] = (1,)
    max_crop_aspect_ratios: tuple[float, ...] = (1,)
    min_crop_overlaps: tuple[float, ...] = (0,)
    max_crop_overlaps: tuple[float, ...] = (1,)
    min_crop_sample_coverages: tuple[float, ...] = (0,)
    max_crop_sample_coverages: tuple[float, ...] = (1,)
    min_crop_object_coverages: tuple[float, ...] = (0,)
    max_crop_object_coverages: tuple[float, ...] = (1,)
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: str = "force"
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 0
    std_g: float = 0
    std_b: float = 0
    std_a: float = 0
    scale: float = 1

    def __post_init__(self) -> None:
        shape, samplers = self.data_shape, self.num_crop_sampler
        require(
            len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape) > 0,
            f"data_shape must be (channels, height, width) with 1, 3 or 4 channels, not {shape}",
        )
        require(self.inter_method in pixels.INTERPOLATIONS, f"inter_method must be one of {pixels.INTERPOLATIONS}")
        require(0 <= self.fill_value <= 255, "fill_value must be from 0 to 255")
        require(self.crop_emit_mode in ("center", "overlap"), "crop_emit_mode must be center or overlap")
        require(self.resize_mode in ("force", "fit", "shrink"), "resize_mode must be force, fit or shrink")
        require(min(self.std_r, self.std_g, self.std_b, self.std_a) >= 0, "a std must not be negative")
        require(samplers >= 0, "num_crop_sampler must not be negative")
        require(
            shape[0] > 1 or not any(chance > 0 and limit for chance, limit in self._hls_jitters),
            "random hue, illumination and saturation need colour images",
        )
        for name, value in vars(self).items():
            if "_crop_" in name and isinstance(value, tuple) and samplers:
                require(
                    len(value) in (1, samplers),
                    f"{name} has {len(value)} values, but num_crop_sampler is {samplers}. Give one, or one for each",
                )
        for sampler in range(samplers):
            for name in _CROP_RANGES:
                low, high = self._range(name, sampler)
                require(0 <= low <= high, f"min_crop_{name} ({low}) must be from 0 to max_crop_{name} ({high})")
            require(0 < self._range("scales", sampler)[1] <= 1, "max_crop_scales must be above 0 and at most 1")
            require(self._range("aspect_ratios", sampler)[1] > 0, "max_crop_aspect_ratios must be above 0")
        require(
            all(0 <= trials <= _MOST_TRIALS for trials in self.max_crop_trials),
            f"max_crop_trials must be from 0 to {_MOST_TRIALS}",
        )

    @property
    def mean(self) -> np.ndarray:
        means = self._by_channel(self.mean_r, self.mean_g, self.mean_b, self.mean_a)
        return np.tile(means[:, None, None], (1, *self.data_shape[1:]))

    def augmented(self, image: np.ndarray, objects: np.ndarray, rng: np.random.Generator) -> Scene:
        """The image is no larger than `data_shape`."""
        if self.resize > 0:
            image = pixels.resize_short(image, self.resize, self.inter_method, rng)
        image = self._recoloured(image, rng)
        if rng.random() < self.rand_mirror_prob:
            image, objects = pixels.flipped(image), boxes.flipped(objects)
        if rng.random() < self.rand_pad_prob:
            image, objects = self._padded(image, objects, rng)
        if rng.random() < self.rand_crop_prob:
            image, objects = self._cropped(image, objects, rng)
        return pixels.resize(image, *self._final_size(image), self.inter_method, rng), objects

    def placed(self, image: np.ndarray) -> np.ndarray:
        """Bytes of the height and width of `data_shape`, with `image` at the top left and black elsewhere."""
        _, height, width = self.data_shape
        if image.shape[:2] != (height, width):
            image = pixels.surround(image, pixels.Box(0, 0, width, height), 0)
        return image

    def normalize(self, image: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
        """From what `placed` gave to the float32 of `out`. That and `mean` are of `data_shape`."""
        stds = self._by_channel(*(std or 1 for std in (self.std_r, self.std_g, self.std_b, self.std_a)))
        pixels.for_bytes().normalize(image, mean, np.array([[1, 0]], np.float32), self.scale / stds, out[None])

    def _by_channel(self, *values: float) -> np.ndarray:
        return np.array(values[: self.data_shape[0]], np.float32)

    @property
    def _hls_jitters(self) -> list[tuple[float, int]]:
        return [
            (self.random_hue_prob, self.max_random_hue),
            (self.random_illumination_prob, self.max_random_illumination),
            (self.random_saturation_prob, self.max_random_saturation),
        ]

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shifts = [int(limit * rng.uniform(-1, 1)) * (rng.random() < chance) for chance, limit in self._hls_jitters]
        if any(shifts):
            colours = pixels.for_bytes().shift_hls(image[..., :3], *shifts)
            image = np.dstack([colours, image[..., 3]]) if image.shape[2] == 4 else colours
        if rng.random() < self.random_contrast_prob:
            factor = 1 + self.max_random_contrast * rng.uniform(-1, 1)
            image = pixels.for_bytes().scale_brightness(image, factor)
        return image

    def _padded(self, image: np.ndarray, objects: np.ndarray, rng: np.random.Generator) -> Scene:
        scale = rng.uniform(1, max(self.max_pad_scale, 1))
        if scale < _LEAST_PAD_SCALE:
            return image, objects
        corner, size = -rng.uniform(0, scale - 1, 2), np.array(image.shape[1::-1])
        before, after = (-corner * size).astype(int), ((corner + scale - 1) * size).astype(int)
        canvas = pixels.Box(*(-before).tolist(), *(before + size + after).tolist())
        window = np.concatenate([corner, corner + scale])
        return pixels.surround(image, canvas, self.fill_value), boxes.seen_through(window, objects)

    def _cropped(self, image: np.ndarray, objects: np.ndarray, rng: np.random.Generator) -> Scene:
        """By the first trial that suits its sampler and keeps an object, or not at all."""
        size = np.array(image.shape[1::-1])
        for sampler in rng.permutation(self.num_crop_sampler).tolist():
            windows = self._trials(sampler, size[0] / size[1], rng)
            suits, kept = self._judged(sampler, windows, boxes.edges_of(objects))
            extents = ((windows[:, 2:] - windows[:, :2]) * size).astype(int)
            usable = (suits.any(axis=1) & kept.any(axis=1) | (not len(objects))) & extents.all(axis=1)
            if usable.any():
                first = usable.argmax()
                box = pixels.Box(*(windows[first, :2] * size).astype(int).tolist(), *extents[first].tolist())
                return pixels.crop(image, box), boxes.seen_through(windows[first], objects[kept[first]])
        return image, objects

    def _trials(self, sampler: int, image_ratio: float, rng: np.random.Generator) -> np.ndarray:
        count = self.max_crop_trials[sampler % len(self.max_crop_trials)]
        scales = np.maximum(rng.uniform(*self._range("scales", sampler), count), 1e-6)
        narrowest, widest = self._range("aspect_ratios", sampler)
        low, high = np.maximum(narrowest / image_ratio, scales**2), np.minimum(widest / image_ratio, scales**-2)
        stretch = np.sqrt(low + (high - low) * rng.random(count))
        sides = np.minimum(np.column_stack([scales * stretch, scales / stretch]), 1)
        corners = (1 - sides) * rng.random((count, 2))
        return np.hstack([corners, corners + sides])

    def _judged(self, sampler: int, windows: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each window and box: whether they meet the sampler's ranges, and whether the box stays."""
        shared, own, seen = boxes.shared_areas(windows, edges), boxes.areas(edges), boxes.areas(windows)[:, None]
        wholes = {"overlaps": own + seen - shared, "sample_coverages": seen, "object_coverages": own}
        suits = np.ones(shared.shape, bool)
        with np.errstate(invalid="ignore"):
            for name, whole in wholes.items():
                low, high = self._range(name, sampler)
                suits &= (low <= shared / whole) & (shared / whole <= high)
        if self.crop_emit_mode == "overlap":
            return suits, shared > self.emit_overlap_thresh * own
        centres = (edges[:, :2] + edges[:, 2:]) / 2
        return suits, ((windows[:, None, :2] <= centres) & (centres < windows[:, None, 2:])).all(axis=2)

    def _range(self, name: str, sampler: int) -> tuple[float, float]:
        lows, highs = getattr(self, f"min_crop_{name}"), getattr(self, f"max_crop_{name}")
        return lows[sampler % len(lows)], highs[sampler % len(highs)]

    def _final_size(self, image: np.ndarray) -> tuple[int, int]:
        (_, room_y, room_x), (height, width) = self.data_shape, image.shape[:2]
        if self.resize_mode == "force":
            return room_x, room_y
        if self.resize_mode == "shrink" and width <= room_x and height <= room_y:
            return width, height
        # In float32, so that a side is rounded down exactly where MXNet's is.
        old = np.array([width, height], np.float32)
        new = old * (np.array([room_x, room_y], np.float32) / old).min()
        return max(int(new[0]), 1), max(int(new[1]), 1)
