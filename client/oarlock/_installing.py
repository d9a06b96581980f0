"""`import mxnet` in a notebook or a client program, and on the workers of the jobs that it submits."""

import io
import operator
import pickle
import sys

from oarlock._errors import OarlockError
from oarlock_jobs.shipping import moved_names
from oarlock_jobs.shipping.reducing import DeferredCall
from oarlock_mx import _aliasing
from oarlock_mx._legacy import restore_removed_names


def install_as_mxnet(*, restore_removed: bool = False) -> None:
    """Make `import mxnet` give `oarlock_mx`, in this process and in the model jobs that it submits.

    Call it before anything imports `mxnet`. Calling it again does no harm. With `restore_removed`, this process also
    gets back `np.int` and the rest of what `oarlock run` restores.
    """
    if not _aliasing.is_served("mxnet", "oarlock_mx"):
        if (other := sys.modules.get("mxnet")) is not None:
            raise OarlockError(
                f"Another mxnet is already imported ({getattr(other, '__file__', None) or other}), and the code that "
                "has it would go on using it. Restart Python or the notebook's kernel, and call "
                "oarlock.install_as_mxnet() before anything imports mxnet."
            )
        # An import of MXNet that failed part of the way, as it does under NumPy 2, leaves some of its modules behind.
        for name in [name for name in sys.modules if name.startswith("mxnet.")]:
            del sys.modules[name]
        _aliasing.serve_as("mxnet", "oarlock_mx")
    if restore_removed:
        restore_removed_names()


def for_workers(pickled: bytes) -> bytes:
    """A job's objects, loaded only once `import mxnet` works as it does here: to load them may import a toolkit."""
    if not _aliasing.is_served("mxnet", "oarlock_mx"):
        return pickled
    steps = [DeferredCall(_aliasing.become_mxnet), DeferredCall(moved_names.load, DeferredCall(io.BytesIO, pickled))]
    return pickle.dumps(DeferredCall(operator.getitem, steps, -1))
