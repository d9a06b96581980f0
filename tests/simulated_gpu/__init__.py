"""A strict test device: stand-ins for `cupy`, `cupyx`, `cudnn` and `nvmath` that compute on the host.

A process that has `site/` first on its PYTHONPATH sees a GPU, and so do its children:

    PYTHONPATH=tests/simulated_gpu/site pytest tests/operators -k gpu

The stand-ins offer part of each library and refuse what it refuses. Where a real GPU would give garbage in silence,
they raise `cupy.simulation.HazardError`. They say nothing of speed, rounding, or races between streams or blocks.

    SIMULATED_GPUS         how many devices there are (1), before CUDA_VISIBLE_DEVICES hides any
    SIMULATED_GPU_BYTES    the largest allocation (16 GiB)
    SIMULATED_GPU_SOURCES  a folder that receives each RawKernel source, as a .cu file
    SIMULATED_CUDNN        `refuse` every graph, or give a `wrong` result from plan 0, or make them `all-wrong`
"""

import os
from pathlib import Path

SITE = Path(__file__).resolve().parent / "site"


def environment(**settings):
    """The environment of a process that is to see the simulated GPU."""
    paths = filter(None, [str(SITE), os.environ.get("PYTHONPATH")])
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return inherited | {"PYTHONPATH": os.pathsep.join(paths)} | {name: str(value) for name, value in settings.items()}
