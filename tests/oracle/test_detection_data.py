import numpy as np
import pytest

import oarlock_mx as mx
from tests.oracle.test_data_files import passes
from tests.support.data_files import detection_records, picture, png, scene_label

DRAWS = 1200


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"data_shape": (3, 20, 26)}, 0),
        ({"data_shape": (3, 20, 26), "rand_mirror_prob": 1, "label_pad_width": 30, "label_pad_value": -7}, 1e-7),
        ({"data_shape": (3, 20, 26), "mean_r": 120, "mean_b": 9, "std_g": 50, "scale": 2, "label_name": "y"}, 1e-6),
        ({"data_shape": (1, 20, 26)}, 0.006),
        ({"resize": 30}, 0.01),
        *(({"inter_method": method}, 0.006) for method in (0, 1, 2, 3, 4, 9)),
    ],
    ids=str,
)
def test_record_iter(agree, tmp_path, options, tolerance):
    path, _ = detection_records(tmp_path, [*map(scene_label, range(6)), [2, 5, -1, -1, -1, -1, -1]])
    common = {"path_imgrec": path, "data_shape": (3, 12, 14), "batch_size": 3, "verbose": False}
    agree(passes, "io", "ImageDetRecordIter", {**common, **options}, tolerance=tolerance)


@pytest.mark.parametrize("mode", ["fit", "shrink"])
@pytest.mark.parametrize("shape", [(3, 12, 14), (3, 9, 40), (3, 31, 47)], ids=str)
def test_record_iter_keeps_proportions(agree, tmp_path, mode, shape):
    def run(mx, options):
        batch = mx.io.ImageDetRecordIter(batch_size=3, verbose=False, **options).next()
        label = batch.label[0].asnumpy()
        # MXNet never writes the rest of the row.
        return batch.data[0].asnumpy()[..., : int(label[0, 1]), : int(label[0, 2])], label

    agree(
        run, {"path_imgrec": detection_records(tmp_path)[0], "data_shape": shape, "resize_mode": mode}, tolerance=6e-3
    )


@pytest.fixture(scope="module")
def one_scene(tmp_path_factory):
    label, encoded = [2, 5, 0, 0.1, 0.2, 0.5, 0.6, 1, 0.55, 0.4, 0.95, 0.9], png(picture(0, 40, 60) // [1, 2, 3])
    return detection_records(tmp_path_factory.mktemp("scene"), [label] * DRAWS, lambda _: encoded)[0]


def assert_same_distributions(ours, theirs, slack):
    """By column, a Kolmogorov-Smirnov test that forgives differences of `slack`. Chance fails it once in 10^5."""
    for column, (first, second, near) in enumerate(zip(np.sort(ours.T), np.sort(theirs.T), slack)):
        for a, b in ((first, second), (second, first)):
            gap = (np.searchsorted(a, a, "right") - np.searchsorted(b, a + near, "right")).max() / len(a)
            assert gap < 2.5 * np.sqrt(2 / len(a)), (column, gap, first.mean(), second.mean())


def drawn(mx, module, name, options):
    import random

    random.seed(0)
    np.random.seed(0)
    batch = getattr(getattr(mx, module), name)(**options).next()
    data, label = batch.data[0].asnumpy(), batch.label[0].asnumpy()
    return np.hstack([data.mean(axis=(2, 3)), data.std(axis=(2, 3)), label.reshape(len(label), -1)])


@pytest.mark.parametrize(
    "options",
    [
        {"rand_mirror_prob": 0.3, "rand_pad_prob": 0.7, "max_pad_scale": 3, "fill_value": 9},
        {"rand_crop_prob": 0.8, "min_crop_scales": 0.2},
        {"rand_crop_prob": 1, "min_crop_scales": 0.2, "crop_emit_mode": "overlap", "emit_overlap_thresh": 0.6},
        {"rand_crop_prob": 1, "min_crop_sample_coverages": 0.4, "max_crop_object_coverages": 0.8, "max_crop_trials": 9},
        {
            "rand_crop_prob": 1,
            "num_crop_sampler": 3,
            "min_crop_scales": [0.3],
            "min_crop_overlaps": [0.1, 0.5, 0.9],
            "min_crop_aspect_ratios": [0.5],
            "max_crop_aspect_ratios": [2, 2, 1],
        },
        {"random_hue_prob": 0.7, "max_random_hue": 18},
        {"random_saturation_prob": 0.7, "max_random_saturation": 60},
        {"random_illumination_prob": 0.7, "max_random_illumination": 32},
        {"random_contrast_prob": 0.7, "max_random_contrast": 0.5},
    ],
    ids=lambda options: "-".join(options),
)
def test_record_iter_draws_as_mxnet_does(mxnet, one_scene, options):
    common = {"path_imgrec": one_scene, "data_shape": (3, 8, 8), "batch_size": DRAWS, "verbose": False}
    arguments = "io", "ImageDetRecordIter", {**common, **options}
    assert_same_distributions(drawn(mx, *arguments), mxnet(drawn, *arguments), [1] * 6 + [1e-4] * 16)


@pytest.mark.parametrize(
    "options",
    [{"mean": True, "std": True}, {"last_batch_handle": "discard", "resize": 30}, {"num_parts": 2, "part_index": 1}],
    ids=str,
)
def test_iter(agree, tmp_path, options):
    files = dict(zip(("path_imgrec", "path_imgidx"), detection_records(tmp_path)))
    common = {**files, "data_shape": (3, 12, 14), "batch_size": 3}
    agree(passes, "image", "ImageDetIter", {**common, **options}, tolerance=0.01)


def test_iter_over_lists(agree, tmp_path):
    listed = [[*scene_label(number), f"{number}.png"] for number in range(5)]
    for number in range(5):
        (tmp_path / f"{number}.png").write_bytes(png(picture(number)))
    lines = ("\t".join(map(str, [number, *entry])) + "\n" for number, entry in enumerate(listed))
    (tmp_path / "scenes.lst").write_text("".join(lines))
    common = {"path_root": str(tmp_path), "data_shape": (3, 20, 26), "batch_size": 2}
    agree(passes, "image", "ImageDetIter", {**common, "path_imglist": str(tmp_path / "scenes.lst")})
    agree(passes, "image", "ImageDetIter", {**common, "imglist": [[list(map(float, e[:-1])), e[-1]] for e in listed]})


def test_synced_shapes_and_dumps(agree, tmp_path):
    def run(mx, many, few):
        first, second = (mx.image.detection.ImageDetIter(2, (3, 20, 26), path) for path in (many, few))
        synced = first.sync_label_shape(second)
        chances = dict.fromkeys(["rand_crop", "rand_pad", "rand_gray", "rand_mirror", "hue", "contrast"], 0.5)
        steps = mx.image.CreateDetAugmenter((3, 8, 9), 5, mean=np.array([1.0, 2, 3]), pca_noise=1, **chances)
        steps.append(mx.image.CreateMultiRandCropAugmenter([0.1, 0.2], area_range=[(0.1, 1), (0.2, 1)]))
        return synced.label_shape, synced.next().label[0].asnumpy(), [step.dumps() for step in steps]

    agree(run, detection_records(tmp_path)[0], detection_records(tmp_path, [scene_label(0)] * 2, stem="few")[0])


@pytest.mark.parametrize(
    "options",
    [
        {"rand_crop": 0.8, "rand_mirror": True},
        {"rand_crop": 1, "min_object_covered": [0.1, 0.95], "min_eject_coverage": 0.6, "aspect_ratio_range": (0.5, 2)},
        {"rand_pad": 0.8, "pad_val": (0, 100, 250), "aspect_ratio_range": (0.5, 2)},
    ],
    ids=lambda options: "-".join(options),
)
def test_augmenters_draw_as_mxnets_do(mxnet, one_scene, options):
    common = {"path_imgrec": one_scene, "data_shape": (3, 8, 8), "batch_size": DRAWS}
    arguments = "image", "ImageDetIter", {**common, **options}
    assert_same_distributions(drawn(mx, *arguments), mxnet(drawn, *arguments), [1] * 6 + [1e-4] * 10)
