"""Small data files for the tests."""

import struct
import zlib

import numpy as np

import oarlock_mx as mx


def picture(number, height=20, width=26):
    """Smooth RGB bytes, which differ for each number."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return (127 + 100 * np.sin(x / (3 + channel) + number) * np.cos(y / 4 + 2 * channel)).astype(np.uint8)


def png(pixels):
    return mx.recordio.unpack(mx.recordio.pack_img((0, 0, 0, 0), pixels[..., ::-1], 1, ".png"))[1]


def raw_png(values, **chunks):
    """Of any depth and channels, which Pillow cannot write."""
    height, width, channels = values.shape
    rows = b"".join(b"\0" + row.astype(values.dtype.newbyteorder(">")).tobytes() for row in values)
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, [0, 4, 2, 6][channels - 1])
    parts = [
        name.encode() + body
        for name, body in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items()
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts
    )


def image_records(folder, count=7, broken=None):
    """Record `i` has the label `i`. Gives the paths of the records and of the index."""
    paths = str(folder / "images.rec"), str(folder / "images.idx")
    with mx.recordio.MXIndexedRecordIO(paths[1], paths[0], "w") as writer:
        for number in range(count):
            encoded = png(picture(number))[: 100 if number == broken else None]
            writer.write_idx(number, mx.recordio.pack((0, number, number, 0), encoded))
    return paths


def damaged(data, rng):
    """`data` cut short, or with a few bytes or one word overwritten."""
    data, place = bytearray(data), rng.integers(len(data) - 4)
    match rng.integers(3):
        case 0:
            del data[place:]
        case 1:
            data[place : place + 4] = rng.choice([b"\xff\xff\xff\x1f", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff"])
        case _:
            for place in rng.integers(len(data), size=3):
                data[place] = rng.integers(256)
    return bytes(data)


def scene_label(number):
    """A header of three values, and from one to three objects of six."""
    objects = [[kind, 0.1 + 0.2 * kind, 0.05 * (number % 5), 0.45 + 0.2 * kind, 0.7, number] for kind in range(3)]
    return [3, 6, 99, *np.ravel(objects[: 1 + number % 3])]


def detection_records(folder, labels=None, pixels=picture, stem="scenes"):
    """Record `i` has the key and id `10 + i`. Gives the paths of the records and of the index."""
    paths = str(folder / f"{stem}.rec"), str(folder / f"{stem}.idx")
    with mx.recordio.MXIndexedRecordIO(paths[1], paths[0], "w") as writer:
        for number, label in enumerate(labels or map(scene_label, range(7))):
            image = pixels(number)
            encoded = image if isinstance(image, bytes) else png(image)
            writer.write_idx(10 + number, mx.recordio.pack((0, label, 10 + number, 0), encoded))
    return paths
