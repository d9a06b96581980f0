"""ImageRecordIter's way from a decoded image to a row of a batch."""

import dataclasses
import functools
import math

import numpy as np

from oarlock_engine.data import pixels
from oarlock_engine.data.options import require
from oarlock_engine.support import imaging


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
        return np.broadcast_to(means[:, None, None], self.data_shape)

    def augmented(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Bytes of `data_shape`."""
        image = self._reshaped(image, rng)
        image = self._cropped(image, self._crop_box(image, rng), rng)
        if self._recolours and image.shape[2] == 4:
            image = np.dstack([self._recoloured(image[..., :3], rng), image[..., 3]])
        elif self._recolours:
            image = self._recoloured(image, rng)
        if self.mirror or (self.rand_mirror and rng.random() < 0.5):
            image = image[:, ::-1]
        return image.transpose(2, 0, 1)

    def normalize(self, image: np.ndarray, mean: np.ndarray, rng: np.random.Generator, out: np.ndarray) -> None:
        """From bytes to the float32 of `out`. All three arrays are of `data_shape`."""
        pixels.for_bytes().normalize(image, mean, *self._lighting(rng), self._gains, out)

    def settings(self, rng: np.random.Generator, out: np.ndarray) -> None:
        """What `normalize` would use, as one image's row of `ByteImages.settings`."""
        out[:, 0], out[:, 1:3], out[:, 3] = self.mean[:, 0, 0], self._lighting(rng), self._gains

    def _lighting(self, rng: np.random.Generator) -> tuple[float, float]:
        if not (self.max_random_contrast or self.max_random_illumination):
            return 1.0, 0.0
        return 1 + self.max_random_contrast * rng.uniform(-1, 1), self.max_random_illumination * rng.uniform(-1, 1)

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

    def _reshaped(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.resize > 0:
            image = pixels.resize_short(image, self.resize, self.inter_method, rng)
        if self._warps:
            image = self._warped(image, rng)
        if self.pad:
            height, width, _ = image.shape
            canvas = pixels.Box(-self.pad, -self.pad, width + 2 * self.pad, height + 2 * self.pad)
            image = pixels.surround(image, canvas, self.fill_value)
        return image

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
        """None if the image must first be enlarged."""
        _, height, width = self.data_shape
        chance, box = rng if self.rand_crop else None, None
        areas, (narrowest, widest) = (self.min_random_area, self.max_random_area), self._aspect_ratios
        if self.random_resized_crop and (*areas, narrowest, widest) != (1, 1, 1, 1):
            box = pixels.random_sized_box(image, areas, (max(narrowest, 1e-3), widest), rng)
        elif self.max_crop_size > 0:
            require(
                self.max_crop_size <= min(image.shape[:2]),
                f"max_crop_size is {self.max_crop_size}, but the image is {image.shape[1]}x{image.shape[0]}",
            )
            side = pixels.whole_number(rng, self.min_crop_size, self.max_crop_size)
            box = pixels.placed_box(image, side, side, chance)
        if box is None and image.shape[0] >= height and image.shape[1] >= width:
            box = pixels.placed_box(image, width, height, chance)
        return box

    def _cropped(self, image: np.ndarray, box: pixels.Box | None, rng: np.random.Generator) -> np.ndarray:
        _, height, width = self.data_shape
        if box is None:
            if image.shape[0] < height:
                image = pixels.resize(image, image.shape[1] * height // image.shape[0], height, self.inter_method, rng)
            if image.shape[1] < width:
                image = pixels.resize(image, width, image.shape[0] * width // image.shape[1], self.inter_method, rng)
            box = pixels.placed_box(image, width, height, rng if self.rand_crop else None)
        return pixels.resize(pixels.crop(image, box), width, height, self.inter_method, rng)

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        colours = pixels.for_bytes()
        jitters = [
            (colours.scale_brightness, self.brightness),
            (colours.scale_contrast, self.contrast),
            (colours.scale_saturation, self.saturation),
        ]
        if jitters := [(change, amount) for change, amount in jitters if amount]:
            for position in rng.permutation(len(jitters)):
                change, amount = jitters[position]
                image = change(image, 1 + amount * rng.uniform(-1, 1))
        if self.random_h or self.random_l or self.random_s:
            # MXNet's shifts favour small values: these weights give the spread that was measured there.
            shifts = rng.uniform(-1, 1, (3, 2)) @ [0.2, 0.8] * (self.random_h, self.random_l, self.random_s)
            image = colours.shift_hls(image, *shifts.tolist())
        if self.pca_noise:
            amounts = rng.normal(0, self.pca_noise, 3)
            image = colours.add_lighting(image, amounts, imaging.IMAGENET_EIGENVALUES, imaging.IMAGENET_EIGENVECTORS)
        return image
