"""What MXNet-era code uses and NumPy and Python have since removed. Only what would otherwise raise is changed."""

import numpy as np

from oarlock_mx._legacy import numpy_1, python_3
from oarlock_mx._legacy.patches import Patches

# Stored jobs' pickles can name it.
_fromstring = numpy_1.fromstring


def restore_removed_names() -> Patches:
    """It changes NumPy for the whole process: for good, or until the end of a `with` on the result."""
    patches = Patches()
    python_3.restore(patches)
    numpy_1.restore(patches)
    patches.replace(vars(np), "fromstring", _fromstring)
    return patches
