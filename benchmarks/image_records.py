"""Images a second from the record iterators and from Gluon's loader, in Oarlock and in MXNet, in turn.

Each side runs in its own process, on the same generated files and with the same number of threads. It makes one pass to
warm up, and then whole passes are timed. With the random steps left out, both must give the same pixels.

MXNet may take fewer threads than it is asked for, so it runs first, and Oarlock is given as many as MXNet's log names.
The CPU time and the memory are those of the main process, without a loader's workers.
"""

import argparse
import io
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

SECONDS_PER_ROUND = 0.5
DISTINCT_IMAGES = 32
PHOTO_SIZES = [(500, 375), (500, 333), (375, 500), (500, 375)]
MEANS = {"mean_r": 123.68, "mean_g": 116.78, "mean_b": 103.94}
# In levels of a byte. OpenCV resizes in fixed point, and Oarlock in floating point.
TOLERANCE = 1.01
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Case(NamedTuple):
    work: str
    iterator: str
    file: str
    fixed: dict
    random: dict


class LoaderCase(NamedTuple):
    work: str
    file: str
    batch_size: int
    workers: int
    fixed: list
    """The names and arguments of the transforms before ToTensor and Normalize, which `random` replaces."""
    random: list


def loader_cases(name, work, file, batch_size, fixed, random):
    return {
        f"{name}{workers}": LoaderCase(
            f"DataLoader: {work}, {workers or 'no'} workers", file, batch_size, workers, fixed, random
        )
        for workers in (0, 2)
    }


CASES = {
    "crop": Case(
        "ImageRecordIter: photos, 224 crop and flip",
        "ImageRecordIter",
        "photos",
        {"data_shape": (3, 224, 224), "batch_size": 32},
        {"rand_crop": True, "rand_mirror": True},
    ),
    "jitter": Case(
        "ImageRecordIter: photos, random resized crop and colour jitter",
        "ImageRecordIter",
        "photos",
        {"data_shape": (3, 224, 224), "batch_size": 32, "min_crop_size": 320, "max_crop_size": 320},
        {
            **{"random_resized_crop": True, "min_crop_size": -1, "max_crop_size": -1, "min_random_area": 0.08},
            **{"min_aspect_ratio": 3 / 4, "max_aspect_ratio": 4 / 3, "rand_mirror": True},
            **{"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "pca_noise": 0.1},
        },
    ),
    "cifar": Case(
        "ImageRecordIter: 32x32, pad, crop and flip",
        "ImageRecordIter",
        "thumbnails",
        {"data_shape": (3, 32, 32), "batch_size": 128, "pad": 4, "fill_value": 0},
        {"rand_crop": True, "rand_mirror": True},
    ),
    "ssd": Case(
        "ImageDetRecordIter: photos, SSD's augmentation to 300",
        "ImageDetRecordIter",
        "scenes",
        {"data_shape": (3, 300, 300), "batch_size": 32},
        {
            **{"rand_mirror_prob": 0.5, "rand_pad_prob": 0.5, "max_pad_scale": 4, "inter_method": 10},
            **{"rand_crop_prob": 5 / 6, "num_crop_sampler": 5, "min_crop_overlaps": (0.1, 0.3, 0.5, 0.7, 0.9)},
            **{"min_crop_scales": (0.3,), "min_crop_aspect_ratios": (0.5,), "max_crop_aspect_ratios": (2,)},
            **{f"random_{name}_prob": 0.5 for name in ("hue", "saturation", "illumination", "contrast")},
            **{"max_random_hue": 18, "max_random_saturation": 32, "max_random_illumination": 32},
            "max_random_contrast": 0.5,
        },
    ),
    **loader_cases("arrays", "32x32 arrays, flip and normalise", "arrays", 128, [], [("RandomFlipLeftRight",)]),
    **loader_cases(
        "photos",
        "photos, random resized crop to 224, flip and normalise",
        "photos",
        32,
        [("Resize", 256, True), ("CenterCrop", 224)],
        [("RandomResizedCrop", 224), ("RandomFlipLeftRight",)],
    ),
}


def jpeg(width, height, rng):
    """Noise at every scale, which at 500x375 takes about ImageNet's 110 kB."""
    from PIL import Image

    values = np.full((height, width, 3), 128, np.float32)
    for grain, strength in ((64, 0.5), (16, 0.3), (4, 0.2), (1, 0.1)):
        noise = rng.integers(256, size=(height // grain + 2, width // grain + 2, 3), dtype=np.uint8)
        values += strength * (np.asarray(Image.fromarray(noise).resize((width, height)), np.float32) - 128)
    stream = io.BytesIO()
    Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(stream, "JPEG", quality=95)
    return stream.getvalue()


def scene_label(rng):
    corners = rng.uniform(0, 0.5, (rng.integers(1, 6), 2))
    objects = np.column_stack([np.zeros(len(corners)), corners, corners + rng.uniform(0.1, 0.5, corners.shape)])
    return [2, 5, *objects.ravel()]


def write_files(folder):
    from oarlock_mx import recordio

    rng = np.random.default_rng(0)
    photos = [jpeg(*PHOTO_SIZES[number % len(PHOTO_SIZES)], rng) for number in range(DISTINCT_IMAGES)]
    for name, images, labels in (
        ("photos", photos, range(320)),
        ("thumbnails", [jpeg(32, 32, rng) for _ in range(DISTINCT_IMAGES)], range(8192)),
        ("scenes", photos, [scene_label(rng) for _ in range(96)]),
    ):
        with recordio.MXIndexedRecordIO(f"{folder}/{name}.idx", f"{folder}/{name}.rec", "w") as writer:
            for number, label in enumerate(labels):
                writer.write_idx(number, recordio.pack((0, label, number, 0), images[number % len(images)]))
    np.save(f"{folder}/arrays.npy", rng.integers(256, size=(4096, 32, 32, 3), dtype=np.uint8))


def loader(mx, case, folder, is_random):
    data, transforms = mx.gluon.data, mx.gluon.data.vision.transforms
    if case.file == "arrays":
        images = mx.nd.array(np.load(f"{folder}/arrays.npy"), dtype="uint8")
        dataset = data.ArrayDataset(images, np.arange(len(images), dtype=np.int32))
    else:
        dataset = data.vision.ImageRecordDataset(f"{folder}/{case.file}.rec")
    steps = [*(case.random if is_random else case.fixed), ("ToTensor",), ("Normalize", IMAGENET_MEAN, IMAGENET_STD)]
    transform = transforms.Compose([getattr(transforms, name)(*arguments) for name, *arguments in steps])
    return data.DataLoader(dataset.transform_first(transform), case.batch_size, is_random, num_workers=case.workers)


def opened(side, case, folder, threads, is_random):
    """A function that begins a pass, and gives each batch's images."""
    mx = __import__({"oarlock": "oarlock_mx", "mxnet": "mxnet"}[side])
    if isinstance(case, LoaderCase):
        batches = loader(mx, case, folder, is_random)
        return lambda: (images for images, _ in batches)
    options = {"path_imgrec": f"{folder}/{case.file}.rec", "preprocess_threads": threads, **MEANS, **case.fixed}
    if case.iterator == "ImageRecordIter":
        # With this, MXNet takes OMP_NUM_THREADS. Without, it keeps to half of the cores.
        options["ctx"] = "cpu"
    if is_random:
        options.update(case.random, shuffle=True)
    iterator = getattr(mx.io, case.iterator)(**options)

    def begin_pass():
        iterator.reset()
        return (batch.data[0] for batch in iterator)

    return begin_pass


def one_pass(begin_pass):
    count = 0
    for images in begin_pass():
        images.wait_to_read()
        count += images.shape[0]
    return count


def peak_megabytes():
    """Not `ru_maxrss`, which starts from the parent's."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def measure(side, case, folder, threads):
    begin_pass, rates, costs = opened(side, case, folder, threads, True), [], []
    one_pass(begin_pass)
    end = time.perf_counter() + SECONDS_PER_ROUND
    while time.perf_counter() < end:
        start, used = time.perf_counter(), time.process_time()
        count = one_pass(begin_pass)
        rates.append(count / (time.perf_counter() - start))
        costs.append(1000 * (time.process_time() - used) / count)
    print(json.dumps({"rate": rates, "cpu_ms": costs, "peak_mb": [peak_megabytes()]}))
    if not (saved := Path(folder, f"{side}.npy")).exists():
        begin_pass = opened(side, case, folder, threads, False)
        first = next(begin_pass()).asnumpy()
        np.save(saved, first * (255 * np.reshape(IMAGENET_STD, (3, 1, 1)) if isinstance(case, LoaderCase) else 1))


def run_side(python, side, name, folder, threads):
    """Its figures, and its log."""
    command = [python, __file__, name, "--side", side, "--folder", folder, "--threads", str(threads)]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "MXNET_OMP_MAX_THREADS": str(threads)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    if done.returncode:
        sys.exit(f"{side} failed on {name}:\n{done.stderr}")
    return json.loads(done.stdout), done.stderr


def compare(name, mxnet_python, folder, threads, rounds):
    """The threads that were used, and the medians of each side's figures."""
    runs = {"oarlock": [], "mxnet": []}
    for _ in range(rounds):
        figures, log = run_side(mxnet_python, "mxnet", name, folder, threads)
        used = threads if isinstance(CASES[name], LoaderCase) else int(re.search(r"use (\d+) threads", log)[1])
        runs["mxnet"].append(figures)
        runs["oarlock"].append(run_side(sys.executable, "oarlock", name, folder, used)[0])
    saved = [Path(folder, f"{side}.npy") for side in runs]
    np.testing.assert_allclose(*map(np.load, saved), rtol=0, atol=TOLERANCE, err_msg=f"{name}: they disagree")
    for path in saved:
        path.unlink()
    return used, [
        {figure: statistics.median(value for run in found for value in run[figure]) for figure in found[0]}
        for found in runs.values()
    ]


def report(names, mxnet_python, threads, rounds):
    print("| work | threads | images/s: Oarlock | MXNet | ratio | CPU ms an image | peak MB |")
    print("|---|---|---|---|---|---|---|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder)
        for name in names:
            used, (ours, theirs) = compare(name, mxnet_python, folder, threads, rounds)
            ratio = ours["rate"] / theirs["rate"]
            threading = "" if isinstance(CASES[name], LoaderCase) else f", {used} thread{'s' * (used > 1)}"
            print(
                f"| {CASES[name].work} | {used} | {ours['rate']:.0f} | {theirs['rate']:.0f} | {ratio:.2f}x "
                f"| {ours['cpu_ms']:.3g} against {theirs['cpu_ms']:.3g} "
                f"| {ours['peak_mb']:.0f} against {theirs['peak_mb']:.0f} |",
                flush=True,
            )
            rows.append(
                {
                    "work": CASES[name].work + threading,
                    "unit": "images/s",
                    "oarlock": ours["rate"],
                    "peers": {"MXNet": theirs["rate"]},
                    "target": "at least MXNet's",
                    "met": ratio >= 1,
                    "peak_mb": {"Oarlock": ours["peak_mb"], "MXNet": theirs["peak_mb"]},
                }
            )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=min(4, len(os.sched_getaffinity(0))))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--mxnet-python", default=Path(__file__).parents[1] / ".venv-oracle/bin/python")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"There is no case {min(unknown)!r}; choose from {', '.join(CASES)}.")
    if args.side:
        measure(args.side, CASES[args.cases[0]], args.folder, args.threads)
    else:
        results = report(args.cases, args.mxnet_python, args.threads, args.rounds)
        if args.json:
            args.json.write_text(json.dumps(results, indent=2) + "\n")
