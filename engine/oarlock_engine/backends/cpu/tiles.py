"""Work on tiles of vectors that stay in registers. Python's loops here unroll them into LLVM's code."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oarlock_engine.backends.cpu.lanes import (
    FLOATS,
    INT32,
    VECTOR,
    WIDTH,
    emit_call,
    emit_load,
    emit_multiply_add,
    emit_prefetch,
    emit_store,
    repeated,
)

_INT = types.int64
_OFFSETS = types.CPointer(_INT)
_INDEX = ir.IntType(64)


def _cpu_has(feature: str) -> bool:
    features = numba.config.CPU_FEATURES
    return f"+{feature}" in (binding.get_host_cpu_features().flatten() if features is None else features)


_WIDE, _HAS_PAIRS = _cpu_has("avx512f"), _cpu_has("avx512bf16")
PAIRS_PAY = _HAS_PAIRS and _cpu_has("sse4a")
"""AMD's CPUs, which that feature marks, multiply pairs of bfloat16 at twice the rate of float32. Intel's do not."""
_HEIGHTS = {1: 8, 2: 8, 3: 8, 4: 6} if _WIDE else {1: 6}
"""The rows of a tile, by its panels. With the right side and one broadcast value, it must fit in the registers."""
MOST_PANELS = max(_HEIGHTS)
STRIP_ROWS = 24
"""A multiple of every height."""
_LEAST_ROWS = 4
"""Without AVX-512, a tile of so many still keeps the multipliers busy, and ends a strip with less waste."""
LANEWISE_ROWS = 9 if _WIDE else 5


def _strip_product(heights: dict[int, int], lanewise: bool) -> Any:
    """An intrinsic for the product that `products` describes, over as many columns as one tile has.

    Sides of uint32 hold in each word two bfloat16 that follow each other in the sum.
    """

    @intrinsic
    def product(
        typing: Any, source: Any, rows: Any, height: Any, columns: Any, depth: Any, right: Any, right_step: Any,
        right_panel: Any, width: Any, bias: Any, biased: Any, result: Any, result_rows: Any, result_panel: Any,
        accumulate: Any,
    ) -> Any:  # fmt: skip
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            add = emit_multiply_add if source == FLOATS else _emit_pair_products
            height, width = args[2], args[8]
            needed = builder.sdiv(builder.add(width, _INDEX(WIDTH - 1)), _INDEX(WIDTH))
            for panels, tile_rows in heights.items():
                with builder.if_then(builder.icmp_signed("==", needed, _INDEX(panels))):
                    runs = [(_INDEX(0), height, tile_rows)]
                    if not (_WIDE or lanewise):
                        split = _rows_for_full_tiles(builder, height, tile_rows)
                        runs = [(_INDEX(0), split, tile_rows), (split, height, _LEAST_ROWS)]
                    for start, stop, count in runs:
                        tile = _tile_function(builder.module, args, count, panels, lanewise, add)
                        with cgutils.for_range_slice(builder, start, stop, _INDEX(count)) as (first, _):
                            builder.call(tile, [*args, first])

        sides = (source, _OFFSETS, _INT, _OFFSETS, _INT), (source, _INT, _INT, _INT, FLOATS, types.boolean)
        return types.none(*sides[0], *sides[1], FLOATS, _OFFSETS, _INT, types.boolean), generate

    return product


def _rows_for_full_tiles(builder: Any, height: Any, tile_rows: int) -> Any:
    """The rest, which may be nothing, fills one or two of the least tiles better."""
    rest = builder.srem(height, _INDEX(tile_rows))
    longer = builder.add(rest, _INDEX(tile_rows))
    takes_two = builder.and_(builder.icmp_signed(">", rest, _INDEX(0)), builder.icmp_signed("<=", longer, height))
    takes_two = builder.and_(takes_two, builder.icmp_signed("<=", longer, _INDEX(2 * _LEAST_ROWS)))
    one = builder.select(builder.icmp_signed("<=", rest, _INDEX(_LEAST_ROWS)), rest, _INDEX(0))
    return builder.sub(height, builder.select(takes_two, longer, one))


def _tile_function(module: Any, args: Any, tile_rows: int, panels: int, lanewise: bool, add: Any) -> Any:
    """A function of its own, so that the loops around it do not take its registers."""
    kind = ir.FunctionType(ir.VoidType(), [*(each.type for each in args), _INDEX])
    function = ir.Function(module, kind, module.get_unique_name(f"tile_{tile_rows}_{panels}_{lanewise}_{add.__name__}"))
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    _emit_tile(builder, function.args[:-1], function.args[-1], tile_rows, panels, lanewise, add)
    builder.ret_void()
    return function


@contextlib.contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """LLVM would unroll it, mix the rounds, and run out of registers."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last_block = builder.block
    module = builder.module
    mark = ir.MDValue(module, [], name=str(len(module.metadata)))
    mark.operands = (mark, module.add_metadata(["llvm.loop.unroll.disable"]))
    last_block.terminator.set_metadata("llvm.loop", mark)


def _in_order(builder: Any, vector: Any) -> Any:
    """No instruction, but nothing is loaded until `vector` is done. LLVM would load ahead, and run out of registers."""
    return builder.asm(ir.FunctionType(VECTOR, [VECTOR]), "", "=v,0,~{memory}", [vector], side_effect=True)


class _BFloatType(ir.Type):
    """LLVM has it, and llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloatType(), 2 * WIDTH)


def _emit_pair_products(builder: Any, first: Any, second: Any, total: Any) -> Any:
    """Other CPUs have the same sums spelt out, so that all else about pairs is tested on them too."""
    if _HAS_PAIRS:
        sides = (builder.bitcast(side, _PAIRS) for side in (first, second))
        return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, [total, *sides])
    words = ir.VectorType(INT32, WIDTH)
    for take, amount in ((builder.and_, -(2**16)), (builder.shl, 16)):
        left, right = (take(builder.bitcast(side, words), words([amount] * WIDTH)) for side in (first, second))
        total = emit_multiply_add(builder, builder.bitcast(left, VECTOR), builder.bitcast(right, VECTOR), total)
    return total


def _emit_tile(builder: Any, args: Any, first: Any, tile_rows: int, panels: int, lanewise: bool, add: Any) -> None:
    source, rows, height, columns, depth, right, right_step, right_panel, width = args[:9]
    bias, biased, result, result_rows, result_panel, accumulate = args[9:]

    def step(pointer: Any, size: Any, times: Any) -> Any:
        return builder.gep(pointer, [builder.mul(size, _INDEX(times) if isinstance(times, int) else times)])

    def look_up(pointer: Any, table: Any, index: Any) -> Any:
        return builder.gep(pointer, [builder.load(builder.gep(table, [index]))])

    # A tile that hangs over the end repeats the last row. It loads all before it stores any, so that does no harm.
    last = builder.sub(height, _INDEX(1))
    numbers = [builder.add(first, _INDEX(row)) for row in range(tile_rows)]
    numbers = [builder.select(builder.icmp_signed("<", number, last), number, last) for number in numbers]
    counts = [None] * (panels - 1) + [builder.sub(width, _INDEX((panels - 1) * WIDTH))]
    cells = list(itertools.product(range(tile_rows), range(panels)))
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}

    def targets() -> dict[tuple[int, int], Any]:
        starts = [look_up(result, result_rows, number) for number in numbers]
        return {(row, panel): step(starts[row], result_panel, panel) for row, panel in cells}

    for target in targets().values():
        emit_prefetch(builder, target)
    with builder.if_then(biased):
        for panel, count in enumerate(counts):
            start = emit_load(builder, step(bias, _INDEX(WIDTH), panel), count)
            for row in range(tile_rows):
                builder.store(start, sums[row, panel])

    origins = [look_up(source, rows, number) for number in numbers]
    # Where rows follow each other, as a plain matrix's do, this tile's part of the next strip comes in meanwhile.
    first_row, second_row = (builder.load(builder.gep(rows, [number])) for number in numbers[:2])
    next_strip = step(origins[0], builder.sub(second_row, first_row), STRIP_ROWS)
    next_line = cgutils.alloca_once_value(builder, right)
    with _rolled_loop(builder, depth) as k:
        column, line = builder.load(builder.gep(columns, [k])), builder.load(next_line)
        builder.store(builder.gep(line, [right_step]), next_line)
        if panels > 1:
            emit_prefetch(builder, step(next_strip, k, max(_HEIGHTS.values())))
        factors = [emit_load(builder, step(line, right_panel, panel)) for panel in range(panels)]
        for row, origin in enumerate(origins):
            address = builder.gep(origin, [column])
            value = emit_load(builder, address) if lanewise else repeated(builder, builder.load(address))
            for panel, factor in enumerate(factors):
                total = sums[row, panel]
                added = add(builder, value, factor, builder.load(total))
                builder.store(_in_order(builder, added) if panels > 2 else added, total)

    places = targets()
    with builder.if_then(accumulate):
        for cell, target in places.items():
            earlier = emit_load(builder, target, counts[cell[1]])
            builder.store(builder.fadd(builder.load(sums[cell]), earlier), sums[cell])
    for cell, target in places.items():
        emit_store(builder, target, builder.load(sums[cell]), counts[cell[1]])


multiply_strip = _strip_product(_HEIGHTS, lanewise=False)
multiply_strip_lanewise = _strip_product({1: LANEWISE_ROWS}, lanewise=True)


@intrinsic
def transpose(typing: Any, source: Any, step: Any, target: Any) -> Any:
    """Turn `WIDTH` vectors that lie `step` apart into as many that follow each other. `target` may be `source`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, step, target = args
        vectors = [emit_load(builder, builder.gep(source, [builder.mul(step, _INDEX(row))])) for row in range(WIDTH)]
        # Each round moves a bit of an element's row into its column. Its shuffles are ones that AVX2 and AVX-512 have
        # as single instructions: for others, LLVM searches for longer than it takes over all the rest of a loop.
        for size, block in ((1, 4), (2, 4), (4, 8), (8, 16)):
            firsts = [lane - lane % block + lane % block // (2 * size) * size + lane % size for lane in range(WIDTH)]
            low = [first + lane // size % 2 * WIDTH for lane, first in enumerate(firsts)]
            zippers = [ir.VectorType(INT32, WIDTH)([lane + start for lane in low]) for start in (0, block // 2)]
            vectors = [
                builder.shuffle_vector(vectors[row & ~size], vectors[row | size], zippers[bool(row & size)])
                for row in range(WIDTH)
            ]
        for row in range(WIDTH):
            # The first two rounds leave the middle two of each four swapped.
            vector = vectors[row - row % 4 + (0, 2, 1, 3)[row % 4]]
            emit_store(builder, builder.gep(target, [_INDEX(row * WIDTH)]), vector)

    return types.none(source, _INT, target), generate


def two_sided(matrix: np.ndarray) -> Any:
    """An intrinsic for `target = matrix @ source @ matrix.T`, of squares of vectors with steps down and across."""

    def apply(builder: Any, vectors: list[Any]) -> list[Any]:
        results = []
        for weights in matrix.astype("float32").tolist():
            terms = [(VECTOR([weight] * WIDTH), vector) for weight, vector in zip(weights, vectors) if weight]
            total = builder.fmul(*terms.pop())
            for term in terms:
                total = emit_multiply_add(builder, *term, total)
            results.append(total)
        return results

    @intrinsic
    def transform(
        typing: Any, source: Any, down: Any, across: Any, target: Any, target_down: Any, target_across: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def place(square: Any, row: int, column: int) -> Any:
                start, down, across = square
                line = builder.gep(start, [builder.mul(down, _INDEX(row))])
                return builder.gep(line, [builder.mul(across, _INDEX(column))])

            side = range(matrix.shape[1])
            rows = [apply(builder, [emit_load(builder, place(args[:3], y, x)) for x in side]) for y in side]
            for x, column in enumerate(zip(*rows)):
                for y, vector in enumerate(apply(builder, list(column))):
                    emit_store(builder, place(args[3:], y, x), vector)

        return types.none(*(FLOATS, _INT, _INT) * 2), generate

    return transform
