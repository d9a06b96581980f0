"""What the cases cannot show: gradients where finite differences fail, and the names in symbol files."""

import math

import pytest

import oarlock_mx as mx
from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx._operand import BINARY
from tests.operators.case import Case, given
from tests.operators.running import run_case
from tests.support.compare import assert_close

TIED = given([1, 2, 3]), given([1, 3, 2])
KINKS = [
    *(Case(name, *TIED) for name in ("_maximum", "_minimum", "broadcast_maximum", "broadcast_minimum")),
    *(Case(name, TIED[0], scalar=2) for name in ("_maximum_scalar", "_minimum_scalar")),
    *(Case(name, given([[1, 3, 3, 1], [2, 2, 2, 2]]), axis=1) for name in ("max", "min")),
    *(Case(name, given([-1, 0, 1])) for name in ("relu", "abs", "sign", "smooth_l1")),
    *(Case(name, given([2, math.nan, 3])) for name in ("nansum", "nanprod")),
    Case("clip", given([-1, 0, 1, 2]), a_min=0, a_max=1),
    Case("hard_sigmoid", given([-2.5, 0, 2.5])),
    Case("norm", given([0, -1, 2]), ord=1),
    Case("topk", given([1, 3, 3, 3]), k=2, ret_typ="value"),
    Case("Cast", given([0.1, 2]), dtype="float16"),
]


@pytest.mark.parametrize("case", KINKS, ids=repr)
def test_gradient_at_a_kink(case, mxnet):
    arguments = case.op, case.arrays("float32"), case.attributes, True, [True] * len(case.inputs)
    assert_close(run_case(mx, *arguments), mxnet(run_case, *arguments))


def test_every_alias_of_a_binary_operator_is_written_as_mxnet_writes_it(agree):
    def written(mx, names):
        import json

        functions = [getattr(mx.sym._internal if name[0] == "_" else mx.sym, name) for name in names]
        return [json.loads(function(mx.sym.var("x")).tojson())["nodes"][-1]["op"] for function in functions]

    families = {OPERATORS[name] for forms in BINARY.values() for name in forms}
    agree(written, [name for name, operator in OPERATORS.items() if operator in families])


def test_a_zero_length_is_inferred(agree):
    def infer(mx):
        total = mx.sym.ones((0, 3)) + mx.sym.full((2, 0), 4) + mx.sym.var("x")
        return total.eval(mx.cpu(), x=mx.nd.ones((2, 3)))[0].asnumpy()

    agree(infer)


def test_mxnets_file_with_a_context_loads(mxnet):
    def write(mx):
        return (mx.sym.zeros((2,), ctx="cpu(0)") + mx.sym.random.uniform(3, 3, (2,), ctx="cpu(0)")).tojson()

    assert mx.sym.load_json(mxnet(write)).eval()[0].asnumpy().tolist() == [3, 3]


@pytest.mark.parametrize("source", ["int32", "float32"])
@pytest.mark.parametrize("middle", ["int32", "int64", "float16"])
def test_gradients_through_integers_lose_their_fractions(agree, source, middle):
    def gradients(mx, source, middle):
        def compute(F, x):
            return F.cast(F.transpose(F.cast(x, middle) * 3), "float32")

        x, head = mx.nd.array([[1, -2, 5]], dtype=source), mx.nd.array([[2.5], [-7.25], [0.5]])
        executor = compute(mx.sym, mx.sym.Variable("x")).bind(mx.cpu(), [x], [mx.nd.zeros_like(x)])
        executor.forward(is_train=True)
        executor.backward(head)
        x.attach_grad()
        with mx.autograd.record():
            y = compute(mx.nd, x)
        y.backward(head)
        return executor.grad_arrays[0].asnumpy(), x.grad.asnumpy()

    agree(gradients, source, middle)


@pytest.mark.parametrize("name", ["mul", "div", "mod", "power", "maximum", "hypot"])
def test_slopes_among_integers_lose_their_fractions(agree, name):
    def gradients(mx, name):
        lhs, rhs, head = (
            mx.nd.array(values, dtype="int32") for values in ([7, 9, 2, 5, 3], [2, 3, 4, 1, 3], [10, 20, 30, 40, 50])
        )
        lhs.attach_grad()
        rhs.attach_grad()
        with mx.autograd.record():
            result = getattr(mx.nd, f"broadcast_{name}")(lhs, rhs)
        result.backward(head)
        return lhs.grad.asnumpy(), rhs.grad.asnumpy()

    agree(gradients, name)
