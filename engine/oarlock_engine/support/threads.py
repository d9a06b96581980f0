"""How many of the host's cores are this process's to use."""

import os


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_of_cores() -> int:
    """As many as BLAS takes: `OMP_NUM_THREADS`, which a worker sets to its share, or all of them."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return (int(setting) if setting.isdecimal() else 0) or usable_cores()
