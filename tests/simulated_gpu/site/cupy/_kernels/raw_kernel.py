"""Checking a launch against the kernel's real parameters and the device's limits, and running it."""

import ctypes
import functools
import itertools
import math
import operator
import threading

import numpy as np
from numpy.lib.array_utils import byte_bounds

from cupy._array import BFLOAT16, SCALARS, blocks_of, ndarray, values_of
from cupy._kernels.compiling import launcher, library_of
from cupy._streams import submit
from cupy.cuda._driver import CUDADriverError
from cupy.simulation import HazardError

_KINDS = {b"p": "pointer", b"i": "integer", b"f": "float", b"s": "struct"}
_MAX_GRID, _MAX_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
# The launcher's state and the kernels' __shared__ arrays are statics.
_one_launch = threading.Lock()


class _Parameter(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_char), ("size", ctypes.c_uint)]


class _Description(ctypes.Structure):
    """The first fields of `Kernel` in launcher.h."""

    _fields_ = [("parameters", ctypes.POINTER(_Parameter)), ("max_threads", ctypes.c_int)]


class RawKernel:
    def __init__(self, code, name, options=()):
        if not isinstance(options, tuple):
            raise TypeError(f"`options` must be a tuple, not {type(options).__name__}.")
        self.code, self.name, self.options = code, name, options

    @functools.cached_property
    def _description(self):
        library = library_of(self.code, self.options)
        try:
            return _Description.in_dll(library, f"kernel_{self.name}")
        except ValueError:
            raise CUDADriverError(f'CUDA_ERROR_NOT_FOUND: no extern "C" kernel is named {self.name!r}') from None

    @functools.cached_property
    def _parameters(self):
        listed = (self._description.parameters[index] for index in itertools.count())
        return [(_KINDS[each.kind], each.size) for each in itertools.takewhile(lambda each: each.size, listed)]

    def compile(self):
        _ = self._description

    def __call__(self, grid, block, args):
        grid, block = self._dimensions("grid", grid, _MAX_GRID), self._dimensions("block", block, _MAX_BLOCK)
        if math.prod(block) > (limit := min(self._description.max_threads, 1024)):
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {self.name} takes blocks of up to {limit} threads")
        if not isinstance(args, tuple):
            raise TypeError(f"`args` must be a tuple, not {type(args).__name__}.")
        if len(args) != len(self._parameters):
            raise HazardError(f"{self.name} has {len(self._parameters)} parameters, but got {len(args)} arguments.")
        values = [self._packed(position, argument) for position, argument in enumerate(args)]
        bounds = [byte_bounds(argument._values) for argument in args if isinstance(argument, ndarray) and argument.size]
        ranges = (ctypes.c_void_p * (2 * len(bounds)))(*itertools.chain(*bounds))

        def launch():
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            with _one_launch:
                failure = launcher().launch(ctypes.byref(self._description), grid, block, pointers, ranges, len(bounds))
            if failure:
                raise HazardError(f"Kernel {self.name}: {failure.decode()}.")

        submit(launch, blocks_of(*args))

    def _dimensions(self, role, sizes, limits):
        if not isinstance(sizes, tuple):
            raise TypeError(f"`{role}` must be a tuple, not {type(sizes).__name__}.")
        if not 1 <= len(sizes) <= 3 or not all(1 <= size <= limit for size, limit in zip(sizes, limits)):
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {self.name} was launched with the {role} {sizes}")
        return (ctypes.c_uint * 3)(*map(operator.index, (*sizes, 1, 1)[:3]))

    def _packed(self, position, argument):
        if argument is None:
            kind, value = "pointer", np.uintp(0)
        elif isinstance(argument, ndarray):
            kind, value = "pointer", np.uintp(values_of(argument).ctypes.data if argument.size else 0)
        elif isinstance(argument, np.void):
            kind, value = "struct", argument
        elif isinstance(argument, SCALARS):
            # As in CuPy, a Python number is 64 bits wide.
            value = np.asarray(argument)
            kind = "float" if value.dtype.kind in "fc" or value.dtype == BFLOAT16 else "integer"
        else:
            raise TypeError(
                f"Argument {position} of {self.name} is a {type(argument)}: not on the device, or a scalar."
            )
        wanted_kind, wanted_size = self._parameters[position]
        if (kind, value.nbytes) != (wanted_kind, wanted_size):
            raise HazardError(
                f"Argument {position} of {self.name} is a {value.nbytes}-byte {kind}, "
                f"but the parameter is a {wanted_size}-byte {wanted_kind}."
            )
        return ctypes.create_string_buffer(value.tobytes(), max(value.nbytes, 32))
