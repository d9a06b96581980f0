"""Calling a function under real MXNet, which lives in an environment of its own.

Run as a script, this file is the far end. The two ends have different NumPy versions, whose pickles do not mix.
"""

import inspect
import os
import pickle
import select
import subprocess
import sys
import textwrap
import traceback

import numpy as np

_DEADLINE_SECONDS = 120


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, (np.ndarray, np.generic)):
            return value.dtype.str, value.shape, value.tobytes(), isinstance(value, np.generic)
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, described):
        dtype, shape, data, is_scalar = described
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return array.item() if is_scalar else array


def _send(file, value):
    _Pickler(file, protocol=4).dump(value)
    file.flush()


class OracleError(Exception):
    pass


class Oracle:
    def __init__(self, python):
        self._python = python
        self._process = None

    def __call__(self, function, *args, **kwargs):
        """`function(mx, *args, **kwargs)` under MXNet. It may use `np` and its own imports, and no other global."""
        if self._process is None:
            environment = {**os.environ, "MXNET_ENGINE_TYPE": "NaiveEngine", "MXNET_SUBGRAPH_VERBOSE": "0"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen([self._python, "-I", __file__], env=environment, **pipes)
        _send(self._process.stdin, (textwrap.dedent(inspect.getsource(function)), function.__name__, args, kwargs))
        try:
            if not select.select([self._process.stdout], [], [], _DEADLINE_SECONDS)[0]:
                raise EOFError
            succeeded, result = _Unpickler(self._process.stdout).load()
        except EOFError:
            succeeded, result = False, "MXNet crashed or hung."
        if not succeeded:
            # An error can leave MXNet's engine unusable.
            self.close()
            raise OracleError(result)
        return result

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import mxnet

    while sys.stdin.buffer.peek(1):
        source, name, args, kwargs = _Unpickler(sys.stdin.buffer).load()
        scope = {"np": np}
        try:
            exec(source, scope)
            answer = True, scope[name](mxnet, *args, **kwargs)
        except Exception:
            answer = False, traceback.format_exc()
        _send(answers, answer)


if __name__ == "__main__":
    _serve()
