import io
import struct

import numpy as np
import pytest
from PIL import Image

import oarlock_mx as mx
from tests.support.data_files import image_records, picture, png, raw_png


def test_record_files_are_the_same_bytes_and_read_both_ways(mxnet, tmp_path):
    def write(mx, stem, records):
        writer = mx.recordio.MXIndexedRecordIO(stem + ".idx", stem + ".rec", "w")
        for key, record in enumerate(records):
            writer.write_idx(key, record)
        writer.write_idx(99, mx.recordio.pack((7, [1, 2.5], 3, 4), mx.recordio.pack((7, 2, 3, 4), b"x")))
        writer.close()

    def read(mx, stem):
        reader = mx.recordio.MXIndexedRecordIO(stem + ".idx", stem + ".rec", "r")
        return [reader.read_idx(key) for key in reader.keys[:-1]]

    magic = struct.pack("<I", 0xCED7230A)
    records = [b"a", magic, magic * 3, b"a" + magic, b"abcd" + magic + b"ef", magic + b"abcd" + magic + b"g"]
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    write(mx, ours, records)
    mxnet(write, theirs, records)
    for ending in (".rec", ".idx"):
        assert (tmp_path / f"ours{ending}").read_bytes() == (tmp_path / f"theirs{ending}").read_bytes()
    assert read(mx, theirs) == mxnet(read, ours) == records


def passes(mx, module, name, options):
    iterator = getattr(getattr(mx, module), name)(**options)
    seen = [[(desc[0], tuple(desc[1])) for desc in iterator.provide_data + iterator.provide_label]]
    for epoch in range(3):
        # In later passes, MXNet's pad is sometimes left over from an earlier batch.
        seen.append([(batch.data[0].asnumpy(), batch.label[0].asnumpy(), epoch or batch.pad) for batch in iterator])
        iterator.reset()
    return seen


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 0),
        ({"num_parts": 2, "part_index": 0, "data_name": "x", "label_name": "y"}, 0),
        ({"mean_r": 120, "mean_g": 110, "mean_b": 100, "std_r": 50, "std_b": 60, "scale": 2, "mirror": True}, 1e-6),
        ({"pad": 3, "fill_value": 9, "data_shape": (3, 25, 29)}, 0),
        ({"dtype": "uint8", "mean_r": 5}, 0),
        ({"dtype": "int8", "mean_r": 120, "mean_g": 110, "mean_b": 100}, 0),
        ({"data_shape": (1, 12, 14)}, 0.006),
        ({"data_shape": (3, 24, 40)}, 0.01),
        *(({"resize": size, "inter_method": method}, 0.006) for size in (15, 33) for method in (0, 1, 2, 3, 4, 9)),
        ({"min_crop_size": 17, "max_crop_size": 17}, 0.006),
        ({"rotate": 30, "data_shape": (3, 8, 8)}, 0.01),
        ({"min_random_scale": 1.5, "max_random_scale": 1.5}, 0.01),
        ({"min_aspect_ratio": 1.3, "max_aspect_ratio": 1.3}, 0.01),
    ],
    ids=str,
)
def test_image_record_iter(agree, tmp_path, options, tolerance):
    common = {"path_imgrec": image_records(tmp_path)[0], "data_shape": (3, 12, 14), "batch_size": 3, "verbose": False}
    agree(passes, "io", "ImageRecordIter", {**common, **options}, tolerance=tolerance)


def test_mxnet_reads_our_mean_image(agree, tmp_path):
    options = {"path_imgrec": image_records(tmp_path)[0], "data_shape": (3, 12, 14), "batch_size": 7}
    agree(passes, "io", "ImageRecordIter", {**options, "mean_img": str(tmp_path / "mean.bin")})


@pytest.mark.parametrize("options", [{}, {"dtype": "int32"}, {"label_csv": "NULL"}])
def test_csv_iter(agree, tmp_path, options):
    np.savetxt(tmp_path / "x.csv", np.arange(28).reshape(7, 4), "%d", ",")
    np.savetxt(tmp_path / "y.csv", np.arange(7), "%d")
    files = {"data_csv": str(tmp_path / "x.csv"), "label_csv": str(tmp_path / "y.csv")}
    agree(passes, "io", "CSVIter", {**files, "data_shape": (2, 2), "batch_size": 3, **options})


@pytest.mark.parametrize("options", [{}, {"flat": True, "num_parts": 2, "part_index": 1}])
def test_mnist_iter(agree, tmp_path, options):
    (tmp_path / "x").write_bytes(struct.pack(">4I", 2051, 7, 2, 3) + bytes(range(42)))
    (tmp_path / "y").write_bytes(struct.pack(">2I", 2049, 7) + bytes(range(7)))
    files = {"image": str(tmp_path / "x"), "label": str(tmp_path / "y")}
    agree(passes, "io", "MNISTIter", {**files, "batch_size": 3, "shuffle": False, "silent": True, **options})


@pytest.mark.parametrize(
    "options", [{"mean": True, "std": True}, {"last_batch_handle": "discard"}, {"num_parts": 2, "part_index": 1}]
)
def test_image_iter(agree, tmp_path, options):
    files = dict(zip(("path_imgrec", "path_imgidx"), image_records(tmp_path)))
    agree(passes, "image", "ImageIter", {**files, "data_shape": (3, 12, 14), "batch_size": 3, **options})


def test_image_functions(agree):
    def run(mx, encoded):
        image = mx.image.imdecode(encoded)
        floats = image.astype("float32")
        results = [
            image,
            mx.image.imdecode(encoded, to_rgb=False),
            *(mx.image.imresize(floats, w, h, interp) for w, h in ((11, 9), (41, 33)) for interp in range(5)),
            mx.image.resize_short(floats, 13),
            mx.image.fixed_crop(floats, 1, 2, 9, 8, (5, 4)),
            mx.image.center_crop(floats, (30, 12))[0],
            mx.image.color_normalize(floats, mx.nd.array([1, 2, 3]), mx.nd.array([4, 5, 6])),
            *(mx.image.copyMakeBorder(image, 1, 2, 3, 4, type=kind) for kind in range(5)),
            mx.image.copyMakeBorder(image, 1, 2, 3, 4, values=(1, 2, 3)),
        ]
        return [result.asnumpy() for result in results], tuple(mx.image.center_crop(image, (30, 12))[1])

    agree(run, png(picture(0)), tolerance=1e-4)


def decoded(mx, files):
    return [mx.image.imdecode(encoded, flag).asnumpy().astype(int) for encoded in files for flag in (0, 1)]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "chunks", [{}, {"sRGB": b"\0"}, *({"gAMA": struct.pack(">I", gamma)} for gamma in (45455, 97000, 220000))], ids=str
)
def test_pngs_have_mxnets_levels(agree, chunks, dtype):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(20, 30, 4), dtype=dtype)
    values[0] = values[0, :, :1]
    agree(decoded, [raw_png(values[..., :channels], **chunks) for channels in (1, 2, 3, 4)], tolerance=0)


def test_photos_have_mxnets_levels(agree):
    values, tags = np.random.default_rng(0).integers(256, size=(20, 30, 4), dtype=np.uint8), Image.Exif()
    tags[0x0112] = 6
    colour, files = Image.fromarray(values[..., :3]), []
    for image, kind, options in [
        (colour, "JPEG", {}),
        (colour, "JPEG", {"exif": tags, "progressive": True}),
        (Image.frombytes("CMYK", (30, 20), values.tobytes()), "JPEG", {}),
        (colour.quantize(), "PNG", {"exif": tags}),
        (colour, "BMP", {}),
        (colour, "TIFF", {}),
    ]:
        image.save(stream := io.BytesIO(), kind, **options)
        files.append(stream.getvalue())
    agree(decoded, files, tolerance=0)


def test_augmenters(agree):
    def run(mx, pixels):
        import random

        steps = mx.image.CreateAugmenter((3, 8, 9), 16, rand_mirror=True, mean=True, hue=0.4, pca_noise=1, rand_gray=1)
        steps += [getattr(mx.image, f"{kind}JitterAug")(0.5) for kind in ("Brightness", "Contrast", "Saturation")]
        results = []
        for step in steps:
            random.seed(1)
            np.random.seed(1)
            results.append((step.dumps(), step(mx.nd.array(pixels)).asnumpy()))
        return results

    agree(run, picture(0), tolerance=3e-3)
