"""ImageRecordIter's way from decoded images to the rows of a batch.

Only what needs OpenCV is done image by image. For small images, a call of Python costs more than their pixels do.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from oarlock_engine.data import pixels
from oarlock_engine.data.generators import Generators
from oarlock_engine.data.options import require
from oarlock_engine.support import imaging
from oarlock_engine.support.errors import FormatError

_BYTES_AT_A_TIME = 2**18
"""Of decoded images, which should still be in the cache when they are cut."""
# The columns of an image's random numbers. Those of `_PLACING` are in the order in which they are drawn.
_X, _Y, _MIRROR, _CONTRAST, _LIGHT = _PLACING = range(5)
_ORDER, _JITTER, _HLS, _NOISE = slice(5, 8), slice(8, 11), slice(11, 14), slice(14, 17)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The fields are MXNet's options, in the order in which they act."""

    data_shape: tuple[int, ...]
    inter_method: int = pixels.LINEAR
    fill_value: int = 255
    resize: int = -1
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    rand_crop: bool = False
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mirror: bool = False
    rand_mirror: bool = False
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    max_random_contrast: float = 0
    max_random_illumination: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1

    def __post_init__(self) -> None:
        shape, (narrowest, widest) = self.data_shape, self._aspect_ratios
        require(
            len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape) > 0,
            f"data_shape must be (channels, height, width) with 1, 3 or 4 channels, not {shape}",
        )
        require(self.inter_method in pixels.INTERPOLATIONS, f"inter_method must be one of {pixels.INTERPOLATIONS}")
        require(0 <= self.fill_value <= 255, "fill_value must be from 0 to 255")
        for name in ("pad", "max_rotate_angle", "max_shear_ratio", "random_h", "random_s", "random_l", "pca_noise"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        for name in ("random_scale", "random_area"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            require(0 < low <= high, f"min_{name} ({low}) must be above 0 and at most max_{name} ({high})")
        require(0 <= narrowest <= widest > 0, f"the aspect ratios would run from {narrowest} to {widest}")
        require(
            self.min_crop_size == self.max_crop_size == -1 or 0 < self.min_crop_size <= self.max_crop_size,
            "min_crop_size and max_crop_size must both be given, the smaller first",
        )
        require(all((self.std_r, self.std_g, self.std_b, self.std_a)), "a std must not be 0")
        require(
            shape[0] > 1 or not (self.random_h or self.random_s or self.random_l or self.pca_noise),
            "random_h, random_s, random_l and pca_noise need colour images",
        )
        require(
            not self.random_resized_crop
            or (self.min_random_scale, self.max_random_scale, self.max_crop_size, self.rand_crop) == (1, 1, -1, False),
            "random_resized_crop cannot be combined with rand_crop, random scales or crop sizes",
        )

    @functools.cached_property
    def mean(self) -> np.ndarray:
        means = self._by_channel(self.mean_r, self.mean_g, self.mean_b, self.mean_a)
        return np.tile(means[:, None, None], (1, *self.data_shape[1:]))

    @functools.cached_property
    def resamples(self) -> bool:
        """Whether every image goes through OpenCV."""
        return self.resize > 0 or self._warps or self._crops_any_shape or self.max_crop_size > 0

    def augment(
        self,
        images: Iterable[np.ndarray],
        rngs: Generators,
        source: Callable[[int], str],
        out: np.ndarray,
    ) -> np.ndarray:
        """Fill `out`, bytes of (images, height, width, channels), and give each image's contrast and light.

        Each image has a generator of its own. `source` gives what an error calls the image at a position.
        """
        least_height, least_width = (length - 2 * self.pad for length in self.data_shape[1:])
        # All but the rare image that is too small then need nothing but their first numbers.
        is_plain = not (self.resamples or self._recolours or self.inter_method == pixels.AT_RANDOM)
        placing = rngs.first_numbers(len(self._drawn)) if is_plain else np.empty((len(out), len(self._drawn)))
        draws = np.zeros((len(out), _NOISE.stop))
        group: list[np.ndarray] = []
        sizes: list[int] = []
        held, last = 0, len(out) - 1
        for position, image in enumerate(images):
            (height, width, _), pad = image.shape, self.pad
            is_small = height < least_height or width < least_width
            if is_small or not is_plain:
                rng = rngs[position]
                try:
                    image, pad = self._resampled(image, rng) if is_small or self.resamples else (image, pad)
                except ValueError as error:
                    raise FormatError(f"{source(position)}: {error}") from error
                height, width, _ = image.shape
                self._draw(rng, placing[position], draws[position])
            group.append(image if image.flags.c_contiguous else image.copy())
            sizes += height, width, pad
            held += image.size
            if held >= _BYTES_AT_A_TIME or position == last:
                rows = slice(position + 1 - len(group), position + 1)
                draws[rows, self._drawn] = placing[rows]
                self._finish(group, np.array(sizes).reshape(-1, 3), draws[rows], out[rows])
                group, sizes, held = [], [], 0
        most = self.max_random_contrast, self.max_random_illumination
        return ((2 * draws[:, [_CONTRAST, _LIGHT]] - 1) * most + (1, 0)).astype(np.float32, order="C")

    def normalize(self, images: np.ndarray, mean: np.ndarray, lighting: np.ndarray, out: np.ndarray) -> None:
        """From what `augment` made to the float32 of `out`. Its rows and `mean` are of `data_shape`."""
        pixels.for_bytes().normalize(images, mean, lighting, self._gains, out)

    def settings(self, lighting: np.ndarray, out: np.ndarray) -> None:
        """What `normalize` would use, as `ByteImages.settings`."""
        out[..., 0], out[..., 1:3], out[..., 3] = self.mean[:, 0, 0], lighting[:, None], self._gains

    @functools.cached_property
    def _drawn(self) -> list[int]:
        """The columns of `_PLACING` that are in use."""
        corner, lighting = self._draws_corner, self.max_random_contrast or self.max_random_illumination
        return list(itertools.compress(_PLACING, (corner, corner, self._draws_mirror, lighting, lighting)))

    @property
    def _draws_corner(self) -> bool:
        return self.rand_crop and self.max_crop_size <= 0

    @property
    def _draws_mirror(self) -> bool:
        return self.rand_mirror and not self.mirror

    @functools.cached_property
    def _jitters(self) -> np.ndarray:
        """Which of brightness, contrast and saturation change."""
        return np.flatnonzero((self.brightness, self.contrast, self.saturation))

    def _draw(self, rng: np.random.Generator, placing: np.ndarray, draws: np.ndarray) -> None:
        """The colours' numbers come between the corner's and the mirror's."""
        if not self._recolours:
            rng.random(out=placing)
            return
        corner, count = 2 * self._draws_corner, len(self._jitters)
        rng.random(out=placing[:corner])
        if count:
            draws[_ORDER][:count] = rng.permutation(count)
            rng.random(out=draws[_JITTER][:count])
        if self.random_h or self.random_l or self.random_s:
            # MXNet's shifts favour small values: these weights give the spread that was measured there.
            draws[_HLS] = rng.uniform(-1, 1, (3, 2)) @ [0.2, 0.8]
        if self.pca_noise:
            draws[_NOISE] = rng.normal(0, self.pca_noise, 3)
        rng.random(out=placing[corner:])

    def _by_channel(self, *values: float) -> np.ndarray:
        return np.array(values[: self.data_shape[0]], np.float32)

    @functools.cached_property
    def _gains(self) -> np.ndarray:
        return self.scale / self._by_channel(self.std_r, self.std_g, self.std_b, self.std_a)

    @functools.cached_property
    def _aspect_ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @functools.cached_property
    def _warps(self) -> bool:
        stretches = not self.random_resized_crop and self._aspect_ratios != (1, 1)
        sizes = self.min_random_scale, self.max_random_scale, self.min_img_size, self.max_img_size
        turns = self.rotate > 0 or self.max_rotate_angle or self.max_shear_ratio
        return bool(turns or stretches or sizes != (1, 1, 0, 1e10))

    @functools.cached_property
    def _recolours(self) -> bool:
        shifts = self.random_h, self.random_s, self.random_l
        return any((self.brightness, self.contrast, self.saturation, *shifts, self.pca_noise))

    @functools.cached_property
    def _crops_any_shape(self) -> bool:
        ranges = self.min_random_area, self.max_random_area, *self._aspect_ratios
        return self.random_resized_crop and ranges != (1, 1, 1, 1)

    def _resampled(self, image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """An image from which `data_shape` can be cut, and the padding that it still lacks."""
        _, height, width = self.data_shape
        if self.resize > 0:
            image = pixels.resize_short(image, self.resize, self.inter_method, rng)
        if self._warps:
            image = self._warped(image, rng)
        canvas = pixels.Box(-self.pad, -self.pad, image.shape[1] + 2 * self.pad, image.shape[0] + 2 * self.pad)
        if not self._crops_any_shape and self.max_crop_size <= 0 and canvas.height >= height and canvas.width >= width:
            return image, self.pad
        if self.pad:
            image = pixels.surround(image, canvas, self.fill_value)
        if box := self._crop_box(image, rng):
            return pixels.resize(pixels.crop(image, box), width, height, self.inter_method, rng), 0
        if image.shape[0] < height:
            image = pixels.resize(image, image.shape[1] * height // image.shape[0], height, self.inter_method, rng)
        if image.shape[1] < width:
            image = pixels.resize(image, width, image.shape[0] * width // image.shape[1], self.inter_method, rng)
        return image, 0

    def _warped(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ratios = (1, 1) if self.random_resized_crop else self._aspect_ratios
        scales = self.min_random_scale, self.max_random_scale
        degrees = pixels.whole_number(rng, -self.max_rotate_angle, self.max_rotate_angle)
        angle = math.radians(self.rotate if self.rotate > 0 else degrees)
        scale, ratio = rng.uniform(*scales), max(rng.uniform(*ratios), 1e-3)
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        stretch = 2 * scale / (1 + ratio)
        matrix = np.array([[stretch, self.max_shear_ratio * rng.uniform(-1, 1)], [0, ratio * stretch]]) @ rotation
        height, width = (
            max(1, int(max(self.min_img_size, min(self.max_img_size, scale * length)))) for length in image.shape[:2]
        )
        return pixels.warp(image, matrix, width, height, self.inter_method, self.fill_value)

    def _crop_box(self, image: np.ndarray, rng: np.random.Generator) -> pixels.Box | None:
        """Of a crop that is to be resized, if there is one."""
        if self._crops_any_shape:
            areas, (narrowest, widest) = (self.min_random_area, self.max_random_area), self._aspect_ratios
            return pixels.random_sized_box(image, areas, (max(narrowest, 1e-3), widest), rng)
        if self.max_crop_size <= 0:
            return None
        require(
            self.max_crop_size <= min(image.shape[:2]),
            f"max_crop_size is {self.max_crop_size}, but the image is {image.shape[1]}x{image.shape[0]}",
        )
        side = pixels.whole_number(rng, self.min_crop_size, self.max_crop_size)
        return pixels.placed_box(image, side, side, rng if self.rand_crop else None)

    def _finish(self, images: list[np.ndarray], sizes: np.ndarray, draws: np.ndarray, out: np.ndarray) -> None:
        """Pad, crop, mirror and recolour. A row of `sizes` has an image's height, width and padding."""
        windows, pads = np.empty((len(images), 5), np.int64), sizes[:, 2:]
        spare = sizes[:, :2] + 2 * pads - self.data_shape[1:]
        windows[:, :2] = sizes[:, :2]
        corners = (draws[:, [_Y, _X]] * (spare + 1)).astype(np.int64) if self._draws_corner else spare // 2
        windows[:, 2:4] = np.minimum(corners, spare) - pads
        windows[:, 4] = draws[:, _MIRROR] < 0.5 if self._draws_mirror else self.mirror
        pixels.for_bytes().cut(images, windows, self.fill_value, out)
        if self._recolours:
            out[..., :3] = self._recoloured(out[..., :3], draws)

    def _recoloured(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """It may overwrite `images`."""
        colours = pixels.for_bytes()
        changes = colours.scale_brightness, colours.scale_contrast, colours.scale_saturation
        amounts = self.brightness, self.contrast, self.saturation
        for places, numbers, _ in zip(draws[:, _ORDER].T, draws[:, _JITTER].T, self._jitters):
            turn = self._jitters[places.astype(np.int64)]
            for change in (kinds := set(turn.tolist())):
                factors = 1 + amounts[change] * (2 * numbers - 1)
                if len(kinds) == 1:
                    images = changes[change](images, factors)
                else:
                    chosen = turn == change
                    images[chosen] = changes[change](images[chosen], factors[chosen])
        if any(limits := (self.random_h, self.random_l, self.random_s)):
            images = colours.shift_hls(images, *(draws[:, _HLS] * limits).T)
        if self.pca_noise:
            components = imaging.IMAGENET_EIGENVALUES, imaging.IMAGENET_EIGENVECTORS
            images = colours.add_lighting(images, draws[:, _NOISE], *components)
        return images
