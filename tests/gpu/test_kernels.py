"""Our CUDA sources and library calls against NumPy, on sizes that cross their blocks' edges."""

import dataclasses

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock_engine.backends.chains import FORMULAS
from oarlock_engine.backends.kernel import Site
from oarlock_engine.backends.lookup import tuned_backend
from oarlock_engine.backends.trial import Trial
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, Layout, Spec
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm
from oarlock_engine.optim.updates import tuned_update, update_complaint
from tests.engine.test_planning import check_graph, graphs
from tests.operators.case import Case, Draw, indices, positive
from tests.operators.cases.layers import batch_norm, convolution
from tests.operators.running import arguments_of, run_case
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
drawn = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])


def check(case, tolerance=2e-5):
    with mx.cpu():
        expected = run_case(mx, *arguments_of(case, "float64"))
    assert_close(run_case(mx, *arguments_of(case, "float32")), expected, tolerance, dtypes=False)


@pytest.mark.parametrize(
    "shape", [(1, 1), (700, 1), (3, 300), (5, 132, 3, 3), (9, 8, 31, 31), (2, 67, 5), (2, 4, 3, 2, 5)]
)
def test_batch_norm(shape):
    check(batch_norm(shape, fix_gamma=False))


def test_batch_norm_of_data_far_from_zero():
    data = Draw(lambda rng: (1000 + rng.normal(size=(16, 3, 20, 20))).astype("float32"))
    check(Case("BatchNorm", data, (3,), (3,), (3,), positive((3,)), fix_gamma=False), tolerance=2e-4)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize(("adds", "rectifies"), [(True, True), (True, False), (False, True)])
def test_fused_batch_norm_with_any_of_its_gradients_wanted(adds, rectifies, dtype, gpu):
    op = FusedBatchNorm(BatchNormOp(fix_gamma=False), adds, rectifies)
    data, channel = Spec((6, 40, 7, 9), dtype), Spec((40,), FLOAT32)
    inputs = (data, channel, channel, *[data] * adds, channel, channel)
    site = Site(op, gpu, inputs, (data, channel, channel), (Layout.PLAIN,) * len(inputs), True, ())
    for wanted in ({0, 1, 2, 3}, {0}, {2}, {3} if adds else {1}):
        site = dataclasses.replace(site, needs_grad=tuple(at in wanted and at < 3 + adds for at in range(len(inputs))))
        assert Trial(site).complaint(tuned_backend(gpu).kernels[FusedBatchNorm][0](site)) is None


pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


@drawn
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([3, 8]), st.integers(4, 12), st.integers(4, 12)),
    attributes=st.fixed_dictionaries({
        "kernel": pairs(2, 4), "stride": pairs(1, 3), "pad": pairs(0, 1), "pool_type": st.sampled_from(["max", "avg"]),
        "pooling_convention": st.sampled_from(["valid", "full"]), "count_include_pad": st.booleans(),
    }),
)  # fmt: skip
def test_pooling(shape, attributes):
    check(Case("Pooling", shape, **attributes))


def test_max_pooling_with_more_taps_than_a_byte_can_number():
    check(Case("Pooling", (2, 4, 20, 20), global_pool=True))


@pytest.mark.parametrize("shape", [(1, 1), (300, 3), (7, 33), (3, 1500), (5, 4, 70)])
def test_softmax(shape):
    check(Case("softmax", shape, axis=1, temperature=0.7))
    check(Case("log_softmax", shape, axis=1))
    options = {"multi_output": len(shape) > 2, "use_ignore": True, "normalization": "valid", "smooth_alpha": 0.1}
    check(Case("SoftmaxOutput", shape, indices((shape[0], *shape[2:]), shape[1], low=-1, dtype="int32"), **options))


@pytest.mark.parametrize(("rows", "hidden"), [(1, 1), (1300, 6), (3, 520)])
def test_fully_connected(rows, hidden):
    check(Case("FullyConnected", (rows, 7), (hidden, 7), (hidden,), num_hidden=hidden))


@drawn
@given(
    op=st.sampled_from(["Convolution", "Deconvolution"]),
    groups=st.sampled_from([1, 2, 8]),
    size=pairs(5, 9),
    geometry=st.fixed_dictionaries(
        {"kernel": pairs(1, 3), "stride": pairs(1, 2), "dilate": pairs(1, 2), "pad": pairs(0, 1)}
    ),
)
def test_convolution(op, groups, size, geometry):
    assume(op == "Convolution" or geometry["dilate"] == (1, 1))
    check(convolution((2, 8, *size), 8, op=op, num_group=groups, **geometry), tolerance=1e-4)


def test_dropout_drops_what_the_cpu_drops_in_an_array_larger_than_the_grid():
    check(Case("Dropout", (1025, 1025), p=0.3))


@pytest.mark.parametrize("name", FORMULAS)
def test_a_traced_formula_matches_its_operator(name, gpu):
    family = "Activation" if name == "softrelu" else "LeakyReLU" if name in ("leaky", "elu", "selu", "gelu") else None
    own = {"clip": {"a_min": -0.5, "a_max": 1}, "_power_scalar": {"scalar": 3}}
    op = find_operator(family or name).parse({"act_type": name} if family else own.get(name, {}))
    specs = (Spec((5, 8), FLOAT32),) * len(op.input_names())
    site = Site(op, gpu, specs, specs[:1], (Layout.PLAIN,) * len(specs), True, (True,) * len(specs))
    assert tuned_backend(gpu).dispatch(site, name).name == "cuda"


def test_a_chain_is_one_kernel_with_the_gradient_of_its_parts():
    x, y = mx.sym.Variable("x"), mx.sym.Variable("y")
    swish = x * mx.sym.sigmoid(1.5 * x)
    net = mx.sym.clip(mx.sym.sqrt(mx.sym.square(swish - y) + 1) / mx.sym.exp(y), -np.inf, 3)
    values = {name: np.random.default_rng(seed).normal(size=(5, 7)) for seed, name in enumerate("xy")}

    def run(ctx):
        executor = net.simple_bind(ctx, grad_req={"x": "write"}, x=(5, 7), y=(5, 7))
        executor.forward(is_train=True, **values)
        kernels = [name for _, name in executor._bound._arena.holder.plan.kernels]
        executor.backward(mx.nd.ones((5, 7), ctx))
        return kernels, [executor.outputs[0].asnumpy(), executor.grad_dict["x"].asnumpy()]

    kernels, results = run(mx.gpu())
    assert kernels == ["cuda"]
    assert_close(results, run(mx.cpu())[1])


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(("op", "stack"), [("dot", ()), ("batch_dot", (3,)), ("batch_dot", (2, 3))])
def test_products(op, stack, transpose_a, transpose_b):
    left, right = (5, 7) if transpose_a else (7, 5), (9, 5) if transpose_b else (5, 9)
    check(Case(op, stack + left, stack + right, transpose_a=transpose_a, transpose_b=transpose_b))


@settings(drawn, max_examples=40)
@given(graph=graphs)
def test_any_graph(graph):
    check_graph(graph)


@pytest.mark.parametrize("first", ["norm, relu, pool", "norm, norm, add, relu", "norm, add, relu", "norm, relu"])
@pytest.mark.parametrize("second", ["norm, norm, add, relu", "norm, add, relu", "norm, add"])
def test_a_residual_block_takes_both_gradients_of_the_block_before(first, second):
    check_graph(([("convolution", 0, 0), (first, 0, 1), ("convolution", 0, 0), (second, 0, 1)], []))


def test_every_update_rule(gpu):
    assert update_complaint(gpu, tuned_update(tuned_backend(gpu))) is None
