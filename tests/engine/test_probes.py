"""Stopping at the first NaN, and profiles, as a script meets them."""

import json
import time

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.finite import FiniteGuard
from oarlock_engine.runtime.probes.profile import Profile
from tests.support.custom_operators import passing_through


def train(middle, *batches):
    gain = mx.sym.var("gain", shape=(1, 2), init=mx.init.One())
    module = mx.mod.Module(mx.sym.MakeLoss(middle(mx.sym.var("data") * gain) * 2), label_names=None)
    module.bind([("data", (1, 2))])
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 0.0})
    for rows in batches:
        module.forward_backward(mx.io.DataBatch([mx.nd.array([rows])], []))
        module.update()


@pytest.mark.parametrize(
    ("rows", "finding"),
    [
        ([1, -1], r"sqrt 'root' gave an output with NaN in 1 of its 2 values, shape \(1, 2\), in its forward"),
        ([0, 0], "sqrt 'root' gave a gradient with infinity in 2 of .* in its backward"),
        ([np.inf, np.nan], "'data' has NaN in 1 and infinity in 1 of .* before any node has run"),
    ],
)
def test_the_first_value_that_is_not_finite_is_traced_to_its_node_and_step(rows, finding):
    with probes.probing(FiniteGuard()), pytest.raises(mx.MXNetError, match=f"^In step 3, {finding}"):
        train(lambda data: mx.sym.sqrt(data, name="root"), [1, 2], [3, 4], rows)


def test_under_autograd_only_what_is_recorded_is_checked():
    layer = mx.gluon.nn.Dense(1, weight_initializer=mx.init.One())
    layer.initialize()
    trainer = mx.gluon.Trainer(layer.collect_params(), "sgd")
    with probes.probing(FiniteGuard()), pytest.raises(mx.MXNetError, match="In step 2, log gave an output with NaN"):
        for value in (1, -1):
            assert mx.nd.log(mx.nd.zeros(1)).asscalar() == -np.inf
            with mx.autograd.record():
                loss = mx.nd.log(layer(mx.nd.array([[value]])))
            loss.backward()
            trainer.step(1)


@pytest.fixture
def profiler(tmp_path, monkeypatch):
    monkeypatch.setattr(mx.profiler._profiler, "profile", Profile())
    mx.profiler.set_config(filename=str(tmp_path / "trace.json"), profile_all=True)
    yield mx.profiler
    mx.profiler.dump()


def test_a_profile_counts_each_node_and_shows_the_time_in_custom_operators(profiler, tmp_path):
    def slow(data):
        return passing_through(lambda phase, call, values: (values + 1, time.sleep(0.01)))(data, name="slow")

    train(slow, [1, 2])
    profiler.set_state("run")
    task = profiler.Domain("loop").new_task("epoch")
    task.start()
    train(slow, [1, 2], [3, 4])
    task.stop()
    profiler.pause()
    train(slow, [1, 2])
    profiler.dump()

    times = json.loads(profiler.dumps(format="json"))["Time"]
    own = [figures for name, figures in times["Custom Operator"].items() if name.endswith("::pure_python")]
    assert any(name.startswith("_backward_") for name in times["operator"])
    assert not any("'" in name for section in times.values() for name in section)
    assert [figures["Count"] for figures in own] == [2, 2]
    assert min(figures["Min"] for figures in own) >= 10
    assert f"Custom operators took {sum(figures['Total'] for figures in own):.2f} ms" in profiler.dumps(reset=True)
    assert "'slow'" not in profiler.dumps()

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (epoch,) = (event for event in events if event["name"] == "epoch")
    custom = [event for event in events if event.get("cat") == "custom operator"]
    assert len(custom) == 4
    assert all(epoch["ts"] <= event["ts"] <= epoch["ts"] + epoch["dur"] - event["dur"] for event in custom)


def test_an_unknown_option_of_the_profiler_is_refused():
    with pytest.raises(TypeError, match="no option 'file_name'"):
        mx.profiler.set_config(file_name="trace.json")
