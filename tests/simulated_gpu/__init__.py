"""A strict test device: stand-ins for `cupy`, `cupyx` and `nvmath` that compute on the host, beside the real cuDNN.

A process that has `site/` and the checkout first on its PYTHONPATH sees a GPU, and so do its children:

    PYTHONPATH=tests/simulated_gpu/site:. .venv-cuda/bin/pytest tests/operators -k gpu

The stand-ins offer part of each library and refuse what it refuses. Where a real GPU would give garbage in silence,
they raise `cupy.simulation.HazardError`. A stream's work runs only once something waits for it. As in CUDA, the list of
visible cards is read once, and a process that is forked after that cannot use them. Products round to TF32 unless
NVIDIA_TF32_OVERRIDE is 0. They say nothing of speed, other rounding, or races between blocks.

    SIMULATED_GPUS         how many devices there are (1), before CUDA_VISIBLE_DEVICES hides any
    SIMULATED_GPU_BYTES    each device's memory (16 GiB)
    SIMULATED_GPU_SOURCES  a folder that receives each RawKernel source, as a .cu file
    SIMULATED_CUDNN        `refuse` every graph, make each product's first engine `wrong`, or make them `all-wrong`
"""

from pathlib import Path

from tests.support.cardless import environment_with

SITE = Path(__file__).resolve().parent / "site"


def environment(**settings):
    """The environment of a process that is to see the simulated GPU."""
    return environment_with(SITE, **settings)
