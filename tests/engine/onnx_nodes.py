"""ONNX's own tests of single nodes. `python -m tests.engine.onnx_nodes` prints the share that pass, and the others."""

import collections
import copy
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from oarlock_engine.backends.backend import Backend
from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.formats.onnx.reading import walking
from oarlock_engine.formats.symbol_json import graph_from_json, graph_to_json
from oarlock_engine.ir.devices import HOST
from oarlock_engine.runtime.executor import GraphExecutor


def cases():
    """Those whose operators are all listed."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = collect_testcases(None)
    return [case for case in found if all(_is_listed(node) for node in walking._nodes(case.model))]


def _is_listed(node):
    return not node.domain and node.op_type in walking.operators()


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(case):
    """Inputs that decide shapes are given as constants, as real models have them."""
    for given, expected in case.data_sets:
        model = copy.deepcopy(case.model)
        if any(not each.type.HasField("tensor_type") for each in model.graph.input):
            raise TypeError("sequences and optionals are not supported")
        inputs, deciding = (
            dict(zip((each.name for each in model.graph.input), map(_array, given))),
            walking.deciding_shapes(model),
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(inputs.pop(name), name) for name in deciding & set(inputs)
        )
        graph, weights = walking.read(model)
        graph = graph_from_json(graph_to_json(graph), case.name)
        arrays = {
            name: np.array(values, ndmin=1) for name, values in (inputs | weights).items() if name in graph.variables
        }
        planner = Planner(graph, HOST, {name: values.dtype for name, values in arrays.items()}, Mode(), Backend(HOST))
        for found, wanted in zip(
            GraphExecutor(planner, arrays, {}).forward({}, False), map(_array, expected), strict=True
        ):
            assert (found.shape, found.dtype) == (wanted.shape or (1,), wanted.dtype), (
                f"it gives {found.shape} {found.dtype}"
            )
            rtol = max(case.rtol, 2**-6 * (wanted.dtype.name == "bfloat16"))
            np.testing.assert_allclose(found.astype(float), wanted.astype(float).reshape(found.shape), rtol, case.atol)


def failures(chosen):
    found = {}
    for case in chosen:
        try:
            run(case)
        except Exception as error:
            found[case.name] = " ".join(str(error).split())
    return found


if __name__ == "__main__":
    chosen = [case for case in cases() if all(word in case.name for word in sys.argv[1:])]
    failed, by_reason = failures(chosen), collections.defaultdict(list)
    for name, reason in failed.items():
        by_reason[reason.rpartition("': ")[2][:130]].append(name.removeprefix("test_"))
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4} {reason}\n       {' '.join(names[:6])}")
    print(f"{len(chosen) - len(failed)} of {len(chosen)} pass.")
