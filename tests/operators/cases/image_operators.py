import numpy as np

from tests.operators.case import Case, Draw, heads, indices, spread

IMAGE, BATCH = (4, 5, 3), (3, 4, 5, 3)
NO_BATCHES = "MXNet takes no batch, and passes the gradient on unchanged"
NO_GRADIENT = "MXNet's backward fails"
BYTES = indices(IMAGE, 256, dtype="uint8")
PIXELS = Draw(lambda rng: rng.uniform(0, 255, IMAGE).astype("float32"), exact=True)


def by(factor):
    return {"min_factor": factor, "max_factor": factor}


def as_tensor(images):
    tensor = np.moveaxis(images, -1, -3) / 255
    return np.sum(tensor * heads(tensor.shape).astype("float32"))


def changed(name, *inputs, **attributes):
    return Case(f"_image_{name}", *inputs, **attributes)


CASES = [
    changed("to_tensor", BYTES),
    changed("to_tensor", BATCH).loss(as_tensor).differs(NO_GRADIENT),
    changed("normalize", (3, 4, 5), mean=(0.1, 0.2, 0.3), std=2),
    changed("normalize", (2, 3, 4, 5), mean=0.5, std=(1, 2, 3)),
    changed("crop", IMAGE, x=1, y=2, width=3, height=1),
    changed("crop", BATCH, x=0, y=1, width=5, height=2),
    *(changed("resize", PIXELS, size=size, interp=kind) for size in ((7, 9), (3, 2), (2, 7)) for kind in range(5)),
    changed("resize", indices((2, 4, 6, 3), 256, dtype="uint8"), size=2, keep_ratio=True, interp=0),
    *(changed("resize", BATCH, size=(2, 7), interp=kind).differs(NO_GRADIENT) for kind in range(5)),
    changed("resize", (7, 5, 6), size=3, interp=9).differs("MXNet has no such filter"),
    changed("adjust_lighting", IMAGE, alpha=(0.1, 0.2, -0.3)),
    changed("adjust_lighting", BYTES, alpha=(1, 0.2, -3)),
    changed("adjust_lighting", (4, 5, 1), alpha=(1, 0.2, -3)).differs("MXNet leaves its output unwritten"),
    changed("random_lighting", IMAGE).random(),
    changed("random_brightness", BYTES, **by(1.25)),
    changed("random_contrast", BYTES, **by(1.5)),
    changed("random_contrast", PIXELS, **by(0.3)),
    changed("random_hue", PIXELS, **by(0.3)),
    changed("random_hue", PIXELS, **by(1.8)),
    changed("random_color_jitter", BYTES, brightness=0.3, contrast=0, saturation=0.3, hue=0.1).random(),
    changed("random_color_jitter", IMAGE, brightness=0.3, contrast=0.2, saturation=0.3, hue=0).random(),
    # MXNet leaves the middle of an odd side unwritten.
    *(changed(f"flip_{sides}", indices((4, 6, 3), 256, dtype="uint8")) for sides in ("left_right", "top_bottom")),
    *(
        case.differs(NO_BATCHES)
        for case in (
            *(
                changed(f"{kind}flip_{sides}", BATCH)
                for kind in ("", "random_")
                for sides in ("left_right", "top_bottom")
            ),
            *(
                changed(f"random_{name}", shape, min_factor=0.2, max_factor=1.7)
                for name in ("brightness", "contrast", "saturation", "hue")
                for shape in (spread((2, 2, 2, 3)), (2, 3, 1))
            ),
            changed("random_color_jitter", (3, 1, 2, 3), brightness=0.3, contrast=0.4, saturation=0.5, hue=0.2),
        )
    ),
]
