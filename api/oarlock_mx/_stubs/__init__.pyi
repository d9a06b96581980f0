"""For type checkers: the functions and methods that are made from the operators' registry at import.

`make docs` writes the other files here. This one has the types that they share. None means an attribute's default.
"""

from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypedDict

import numpy as np

from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

Bool: TypeAlias = int | np.bool_ | None
Int: TypeAlias = SupportsIndex | None
Ints: TypeAlias = Int | Sequence[Int]
Float: TypeAlias = float | np.number[Any] | None
Floats: TypeAlias = Float | Sequence[Float] | np.ndarray
Str: TypeAlias = str | None

class ArrayOptions(TypedDict, total=False):
    name: Str
    out: NDArray | Sequence[NDArray] | None
    ctx: Context | None

class SymbolOptions(TypedDict, total=False):
    name: Str
    attr: Mapping[str, str] | None
    ctx_group: Any
    force_mirroring: Any
    lr_mult: Any
    mirror_stage: Any
    profiler_scope: Any
    wd_mult: Any

class MethodOptions(ArrayOptions, SymbolOptions): ...
