"""Each case is exported, which holds it to ONNX Runtime, at its own lengths and at others. Then it is read back."""

import re
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.formats.onnx import comparing, exporting
from oarlock_engine.formats.onnx.reading import walking
from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.support.errors import EngineError
from oarlock_mx.symbol.symbol import compose
from tests.engine import onnx_nodes
from tests.operators.case import all_cases

PAGE = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
UNTRANSLATED = re.findall(r"`([\w*]+)`", PAGE.partition("These have no translation")[2].partition("\n\n")[0])
WEIGHTS = ("weight", "bias", "gamma", "beta", "parameters", "moving_mean", "moving_var")
CASES = [case for case in all_cases() if not case.is_random and not re.search("update|random|sample|shuffle", case.op)]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_onnx_runtime_gives_the_same(case, tmp_path):
    arrays = {f"in{at}": values for at, values in enumerate(case.arrays("float32"))}
    if case.op == "max" and np.isnan(arrays["in0"]).any():
        pytest.skip("ONNX Runtime's maximum passes over a NaN.")
    graph = compose(case.op, [*map(mx.sym.Variable, arrays)], dict(case.attributes))._graph
    roles = dict(zip(arrays, graph.outputs[0].node.op.input_names()))
    weights = {name: arrays.pop(name) for name, role in roles.items() if role in WEIGHTS}
    specs, path = {name: Spec.of(values) for name, values in arrays.items()}, tmp_path / "model.onnx"
    try:
        exporting.export(graph, weights, specs, graph.output_names, path, arrays)
    except EngineError as error:
        name = OPERATORS[case.op].name.removeprefix("_contrib_").removeprefix("_")
        assert "no translation" in str(error) and any(
            re.fullmatch(each.replace("*", ".*"), name) for each in UNTRANSLATED
        )
        assert not any(tmp_path.iterdir())
        return
    try:
        again, stored = walking.read(path)
    except EngineError as error:
        assert re.search("not supported: (NonMaxSuppression|RoiAlign|MaxRoiPool)", str(error))
        return
    ours, theirs = comparing.own_outputs(again, stored, arrays), comparing.own_outputs(graph, weights, arrays)
    assert comparing.largest_gap(graph.output_names, theirs, ours, comparing.has_half_precision(arrays)) < 0.03


def test_the_published_share_of_onnxs_own_node_tests_pass():
    cases = onnx_nodes.cases()
    failed = onnx_nodes.failures(cases)
    for_their_type = sum(bool(re.search(r"the type \w+ is not supported", reason)) for reason in failed.values())
    assert len(failed) - for_their_type <= 0.05 * (len(cases) - for_their_type), failed


def test_the_manual_lists_the_operators_that_are_read():
    assert PAGE.partition("### Operators\n\n")[2].partition("\n\n")[0].split() == sorted(walking.operators())
