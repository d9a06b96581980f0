"""The real CuPy, nvmath and cuDNN, over a card that does nothing. It needs the `cuda12` extra, and no driver.

A process that has `site/` first on its PYTHONPATH sees an H100, and so do its children. Every call, refusal, allocation
and launch is the libraries' own, and `null_gpu.card` counts them. No value is computed: whatever is read back is zero.

    NULL_GPU_BYTES     the card's memory (80 GiB)
    NULL_GPU_COMPILES  if set, NVRTC compiles every kernel that is launched, CuPy's too
"""

from pathlib import Path

from tests.support.cardless import environment_with

SITE = Path(__file__).resolve().parent / "site"


def environment(**settings):
    """The environment of a process that is to see the null GPU."""
    return environment_with(SITE, **settings)
