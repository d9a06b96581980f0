"""Each family of tuned kernels beside its portable reference, on every device. `oarlock doctor` runs this."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_engine.backends.backend import Check
from oarlock_engine.backends.kernel import Site
from oarlock_engine.backends.lookup import tuned_backend
from oarlock_engine.backends.trial import Trial
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, DType, Layout, Shape, Spec
from oarlock_engine.ir.devices import HOST, Device, cuda_device, gpu_count, why_no_gpu
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.operators.math.chain import PREVIOUS, Chain, Link
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm
from oarlock_engine.operators.nn.dense import FullyConnected
from oarlock_engine.operators.nn.fused_layers import ActivatedDense, ResidualNorm
from oarlock_engine.operators.nn.normalization import LayerNormOp
from oarlock_engine.operators.nn.pooling import Pooling
from oarlock_engine.operators.sequence.fused_attention import Attention, Extents, Packing
from oarlock_engine.optim.updates import tuned_update, update_complaint
from oarlock_engine.runtime.executor import GraphExecutor

_IMAGES = (4, 16, 12, 12)


def _operator(name: str, **attributes: Any) -> Operator:
    return find_operator(name).parse(attributes)


def _families(dtype: DType) -> Iterator[tuple[str, Operator, list[Spec], list[Spec]]]:
    def specs(*shapes: Shape) -> list[Spec]:
        return [Spec(shape, dtype) for shape in shapes]

    filters = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, "no_bias": False}
    layer, channels = specs(_IMAGES, (16, 16, 3, 3), (16,)), [Spec((16,), FLOAT32)] * 2
    yield "convolution", _operator("Convolution", **filters), layer, specs(_IMAGES)
    pointwise = _operator("Convolution", kernel=(1, 1), num_filter=16, no_bias=True)
    yield "1x1 convolution", pointwise, specs(_IMAGES, (16, 16, 1, 1)), specs(_IMAGES)
    yield "transposed convolution", _operator("Deconvolution", **filters), layer, specs(_IMAGES)
    yield "matrix product", _operator("FullyConnected", num_hidden=24), specs((8, 32), (24, 32), (24,)), specs((8, 24))
    stacked = _operator("batch_dot", transpose_b=True)
    yield "stacked products", stacked, specs((3, 8, 32), (3, 24, 32)), specs((3, 8, 24))
    norm, (images, halved) = BatchNormOp(fix_gamma=False), specs(_IMAGES, (4, 16, 6, 6))
    normed, pooling = [images, *channels], Pooling(kernel=(2, 2), stride=(2, 2))
    yield "batch norm", FusedBatchNorm(norm, True, True), normed * 2, normed
    both = ShortcutBatchNorm(norm, True, True, shortcut=norm)
    yield "batch norm with a shortcut", both, normed * 2 + channels * 2, normed + channels
    pooled_norm = PooledBatchNorm(norm, False, True, pooling=pooling)
    yield "batch norm with pooling", pooled_norm, normed + channels, [halved, *channels]
    yield "pooling", pooling, [images], [halved]
    yield "softmax loss", _operator("SoftmaxOutput"), [*specs((8, 50)), Spec((8,), FLOAT32)], specs((8, 50))
    yield "activation", _operator("Activation", act_type="tanh"), [images], [images]
    chain = Chain((Link(_operator("sigmoid"), (0,)), Link(_operator("elemwise_mul"), (PREVIOUS, 0))))
    yield "elementwise chain", chain, [images], [images]
    yield "dropout", _operator("Dropout"), [images], [images]
    if dtype == FLOAT32:
        bins, (rois, pooled) = {"pooled_size": (2, 2), "spatial_scale": 0.5}, specs((8, 5), (8, 16, 2, 2))
        winners = Spec(pooled.shape, np.dtype("int32"))
        yield "region maximum", _operator("ROIPooling", **bins), [images, rois], [pooled, winners]
        yield "region average", _operator("_contrib_ROIAlign", **bins), [images, rois], [pooled]
        moved = [images, *specs((4, 18, 12, 12)), *layer[1:]]
        yield "deformable convolution", _operator("_contrib_DeformableConvolution", **filters), moved, [images]


def _sequence_families(dtype: DType) -> Iterator[tuple[str, Operator, list[Spec], list[Spec]]]:
    attention = Attention(
        extents=Extents(b=3, h=2, q=24, k=24, w=64, v=64),
        query=Packing(0, "qbhpw", 0, 3),
        key=Packing(0, "kbhpw", 1, 3),
        value=Packing(0, "kbhpv", 2, 3),
        output=Packing(0, "qbhv"),
        scale=0.125,
        lengths=Packing(1, "b"),
        dropout=DropoutOp(p=0.1),
    )
    gelu = ActivatedDense(FullyConnected(num_hidden=24), _operator("LeakyReLU", act_type="gelu"))
    for family, op, first in (
        ("attention", attention, None),
        ("layer norm", ResidualNorm(LayerNormOp(), DropoutOp(p=0.1)), (13, 768)),
        ("matrix product with GELU", gelu, (8, 32)),
        ("embedding", _operator("Embedding", input_dim=11, output_dim=20), (3, 23)),
        ("recurrent layer", _operator("RNN", mode="lstm", state_size=16, num_layers=2), (3, 5, 12)),
    ):
        shapes: Any = op.expected_shapes([first, *[None] * (len(op.input_names()) - 1)])
        yield (
            family,
            op,
            [Spec(each, dtype) for each in shapes],
            [Spec(each, dtype) for each in op.output_shapes(shapes)],
        )


def _graph_complaint(device: Device) -> str | None:
    """A step that calls cuDNN, cuBLAS, our own kernels and CuPy's must be captured whole."""
    layers = [
        (_operator("Convolution", kernel=(3, 3), num_filter=8, no_bias=True), (8, 16, 3, 3)),
        (_operator("FullyConnected", num_hidden=8, no_bias=True), (8, 800)),
        (_operator("tanh"), None),
        (_operator("sum"), None),
        (_operator("MakeLoss"), None),
    ]
    rng, entry, weights = np.random.default_rng(0), Entry(Node("data")), {}
    for number, (op, shape) in enumerate(layers):
        if shape:
            weights[f"weight{number}"] = device.array(rng.normal(0, 0.05, shape), FLOAT32)
        entry = Entry(Node(f"layer{number}", op, (entry, *[Entry(Node(f"weight{number}"))] * bool(shape))))
    grads = {name: device.zeros(weight.shape, FLOAT32) for name, weight in weights.items()}
    executor = GraphExecutor(Planner(Graph([entry]), device, {}), weights, grads)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for _ in range(4):
            feeds = {"data": rng.normal(size=_IMAGES).astype(FLOAT32)}
            program = executor.step(feeds, True, tuple((name, "write") for name in grads))
    graphs = getattr(program.whole_step, "graphs", 0)
    return None if graphs == 1 else f"a step was captured as {graphs} graphs"


def _checks(device: Device) -> Iterator[tuple[str, Check]]:
    backend = tuned_backend(device)
    for dtype in (FLOAT32, FLOAT16, BFLOAT16) if device.kind == "gpu" else (FLOAT32,):
        # A CPU's take long to compile, and the test suite vouches for them.
        for family, op, inputs, outputs in (*_families(dtype), *(() if device is HOST else _sequence_families(dtype))):
            layouts, needs_grad = (Layout.PLAIN,) * len(inputs), tuple(op.differentiable_inputs())
            site = Site(op, device, tuple(inputs), tuple(outputs), layouts, True, needs_grad)
            for kernel in (each for each in backend.kernels.get(type(op), ()) if each.serves(site)):

                def check(site: Site[Any] = site, kernel: Any = kernel) -> str | None:
                    with device.active():
                        return Trial(site).complaint(kernel(site))

                yield f"{family}, {dtype} ({kernel.name})", check
    yield "optimizer update", lambda: update_complaint(device, tuned_update(backend))
    yield from ((work.lower(), check) for work, check in backend.checks())
    if backend.captures_graphs:
        yield "CUDA graphs", lambda: _graph_complaint(device)


def _describe_gpu(device: Device) -> None:
    from oarlock_engine.backends.cuda import system
    from oarlock_engine.parallel import nccl

    print(f"\n{device}: {system.describe_card(device)}")
    for library, version in (
        system.library_versions(device) | {"NCCL": system.or_why_not(lambda: nccl.library().get_version())}
    ).items():
        print(f"  {library}: {version}")


def main() -> int:
    failures = 0
    for device in (HOST, *map(cuda_device, range(gpu_count()))):
        if device is HOST:
            print(f"\n{device}")
        else:
            _describe_gpu(device)
        for name, check in _checks(device):
            try:
                complaint = check()
            except Exception as error:
                complaint = f"{type(error).__name__}: {str(error).strip()[:300]}"
            failures += complaint is not None
            print(f"  {'FAILED' if complaint else 'ok':6}  {name}{f': {complaint}' if complaint else ''}", flush=True)
    if not gpu_count():
        print(f"\nNo GPU: {why_no_gpu()}")
    if failures:
        print(
            f"\n{failures} check(s) failed. On a GPU, jobs use the slower portable kernel in place of each that fails."
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
