"""What `make gpu-check` needs on a Linux x86-64 host that has CUDA, CuPy and the usual libraries, but no network.

`make gpu-pack` writes it to offline/, where `make gpu-check` finds it.
"""

import argparse
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60 * 2**20
PINNED = """
    ray jsonschema jsonschema-specifications referencing rpds-py nvidia-cudnn-frontend nvmath-python
    cachetools pathspec safetensors simplejpeg tenacity
"""
OLDEST = ["grpcio-health-checking==1.71.2", "grpcio-reflection==1.71.2"]
"""Their stubs refuse a grpcio or a protobuf that is older than they are, and the host's could be."""
UNUSED = {
    ".": "bin include",
    "ray": "air data dashboard/client jars llm rllib serve train tune",
    "cudnn": "_cake block_sparse_attention deepseek_sparse_attention gated_attention_block moe_ep",
}


def install(site, python):
    pins = [line for line in (ROOT / "constraints-cuda12.txt").read_text().splitlines() if "==" in line]
    wanted = [pin for pin in pins if pin.partition("==")[0] in PINNED.split()]
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28", "--target", site]
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--link-mode=copy", *target]
    subprocess.run([*command, *wanted, *OLDEST], check=True)


def trim(site):
    for package, folders in UNUSED.items():
        for folder in folders.split():
            shutil.rmtree(site / package / folder, ignore_errors=True)
    programs = [
        site / "ray/_raylet.so",
        site / "ray/core/src/ray/gcs/gcs_server",
        site / "ray/core/src/ray/raylet/raylet",
    ]
    subprocess.run(["strip", "--strip-unneeded", *programs], check=True)
    subprocess.run(["strip", "--strip-debug", *site.glob("ray/_private/**/*.so")], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="The host's version, such as 3.12.")
    python = parser.parse_args().python
    archive = ROOT / "offline" / f"site-{python}.tar.xz"
    with tempfile.TemporaryDirectory() as folder:
        site, packed = Path(folder, "site"), Path(folder, archive.name)
        install(site, python)
        trim(site)
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6}]
        with lzma.open(packed, "wb", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as tar:
            tar.add(site, ".")
        if (size := packed.stat().st_size) > MOST_BYTES:
            sys.exit(f"The archive would take {size / 2**20:.1f} MiB, over the {MOST_BYTES >> 20} that it may.")
        shutil.rmtree(archive.parent / f"site-{python}", ignore_errors=True)
        archive.parent.mkdir(exist_ok=True)
        shutil.move(packed, archive)
    print(f"Wrote {archive.relative_to(ROOT)}: {size / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
