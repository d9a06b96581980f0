"""What a kernel's operands weigh, which the driver's interface does not say: it sees only addresses."""

import ctypes
import functools
import math
import os
import re
import threading

from null_gpu.card import card

_ITEM_SIZES = {"bool": 1, "char": 1, "short": 2, "float16": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_sources = {}
_raw = threading.local()


def watch(cupy):
    from cupy._core import _accelerator
    from cupy.cuda import compiler, function, thrust

    compile_module = compiler._compile_module_with_cache

    def compile_and_note(source, *arguments, **options):
        card.work.compilations += 1
        if os.environ.get("NULL_GPU_COMPILES"):
            module = compile_module(source, *arguments, **options)
        else:
            module = function.Module()
            module.load(b"nothing")
        _sources[module.ptr] = source
        return module

    class RawKernel(cupy.RawKernel):
        def __call__(self, grid, block, args):
            _raw.bytes = sum(argument.nbytes for argument in args if isinstance(argument, cupy.ndarray))
            try:
                super().__call__(grid, block, args)
            finally:
                del _raw.bytes

    def sort(*_):
        card.launch("thrust sort", 0, cupy.cuda.get_current_stream().ptr)

    compiler._compile_module_with_cache, cupy.RawKernel = compile_and_note, RawKernel
    # Thrust and CUB carry a runtime of their own, which would look for a driver.
    thrust.sort = thrust.argsort = thrust.lexsort = sort
    _accelerator.set_routine_accelerators([])
    _accelerator.set_reduction_accelerators([])


def operand_bytes(module, name, arguments):
    if hasattr(_raw, "bytes"):
        return _raw.bytes
    total = 0
    for position, item_size, rank in _arrays_of(module, name):
        # CuPy's CArray: an address, a size, the lengths and the strides.
        fields = (ctypes.c_int64 * (2 + 2 * rank)).from_address(
            ctypes.c_void_p.from_address(arguments + 8 * position).value
        )
        total += item_size * math.prod(length for length, step in zip(fields[2 : 2 + rank], fields[2 + rank :]) if step)
    return total


@functools.cache
def _arrays_of(module, name):
    source = _sources[module]
    aliases = {alias: kind for kind, alias in re.findall(r"typedef ([^;]+) (\w+);", source)}
    listed = re.search(rf"void\s+{name}\s*\(([^)]*)\)", source)
    arrays = []
    for position, parameter in enumerate(re.split(r",(?![^<]*>)", listed[1]) if listed else ()):
        if found := re.search(r"CArray<([^,]+), (\d+)", parameter):
            kind = aliases.get(found[1], found[1])
            size = next(size for word, size in _ITEM_SIZES.items() if word in kind)
            arrays.append((position, size, int(found[2])))
    return arrays
