"""A tuned kernel is used only once it has matched the portable one on this card."""

import gc
import warnings

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.backends import trial
from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.runtime.executor import GraphExecutor
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def run(mode=Mode(), device=None, shape=(2, 8, 7, 7)):  # noqa: B008
    """The kernels and the results of two convolutions of different shapes."""
    net, device = mx.sym.Variable("data"), device or mx.gpu()._device
    for name, filters in (("first", 8), ("second", 16)):
        net = mx.sym.Convolution(net, kernel=(3, 3), num_filter=filters, no_bias=True, name=name)
    rng = np.random.default_rng(0)
    shapes = zip(net.list_arguments(), net.infer_shape(data=shape)[0])
    arrays = {name: device.array(rng.normal(size=shape).astype("f")) for name, shape in shapes}
    grads = {name: device.zeros(array.shape, array.dtype) for name, array in arrays.items()}
    executor = GraphExecutor(Planner(mx.sym.MakeLoss(net)._graph, device, {}, mode), arrays, grads)
    program = executor.step({}, True, tuple((name, "write") for name in grads))
    return [name for _, name in program.plan.kernels][:2], [device.to_host(grad) for grad in grads.values()]


@pytest.fixture
def expected():
    return run(device=mx.cpu()._device)[1]


@pytest.fixture
def trials(monkeypatch):
    """What was asked of trials, in order."""
    from oarlock_engine.backends.cuda import cudnn

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: asked.append(name) or original(*args))

    asked = []
    watch(trial.Trial, "complaint")
    watch(cudnn, "fastest_first")
    return asked


def test_a_choice_is_checked_and_timed_once_and_then_read_from_disk(new_process, trials, expected, tmp_path):
    assert run()[0] == ["cudnn"] * 2
    assert {"complaint", "fastest_first"} == set(trials)
    new_process()
    trials.clear()
    assert_close(run(), (["cudnn"] * 2, expected), 3e-3)
    assert trials == []

    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        path.write_text("{")
    new_process()
    assert run()[0] == ["cudnn"] * 2
    assert trials


@pytest.mark.parametrize("shape", [(1, 8, 7, 7), (3, 8, 9, 6), (40, 8, 30, 30)])
def test_another_batch_size_or_image_size_is_not_tried_again(shape, new_process, trials):
    run()
    trials.clear()
    assert_close(run(shape=shape), (["cudnn"] * 2, run(device=mx.cpu()._device, shape=shape)[1]), 3e-3)
    assert trials == []


def test_trials_fit_beside_the_step_and_give_their_memory_back(simulation, new_process, gpu, monkeypatch):
    """The portable kernel's columns for this batch, and their gradient, would take 33 MB."""
    pool = gpu.xp.get_default_memory_pool()
    gc.collect()
    before = pool.used_bytes()
    monkeypatch.setenv("SIMULATED_GPU_BYTES", str(before + 24 * 2**20))
    assert run(shape=(64, 8, 32, 32))[0] == ["cudnn"] * 2
    gc.collect()
    assert pool.used_bytes() == before


def test_a_lack_of_memory_is_not_held_against_a_kernel(new_process, gpu, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(trial, "poisoned", lambda *_: gpu.empty((2**45,), "f"))
        with pytest.raises((MemoryError, mx.MXNetError), match="Out of memory"):
            run()
    assert run()[0] == ["cudnn"] * 2


def test_another_library_version_starts_afresh(new_process, trials, monkeypatch, gpu):
    run()
    monkeypatch.setattr(gpu.xp, "__version__", "99")
    new_process()
    trials.clear()
    run()
    assert trials


def test_deterministic_mode_times_nothing_and_repeats_to_the_bit(new_process, trials):
    first = run(Mode(deterministic=True))
    assert set(trials) == {"complaint"}
    assert_close(run(Mode(deterministic=True)), first, 0)


def test_deterministic_mode_adds_scattered_gradients_on_the_host(gpu):
    net = mx.sym.MakeLoss(mx.sym.take(mx.sym.Variable("words_weight"), mx.sym.Variable("data")))
    grads = {"words_weight": gpu.zeros((3, 2), "f")}
    executor = GraphExecutor(
        Planner(net._graph, gpu, {}, Mode(deterministic=True)), {"words_weight": gpu.zeros((3, 2), "f")}, grads
    )
    for _ in range(5):
        program = executor.step({"data": np.array([[0, 2, 2]])}, True, (("words_weight", "write"),))
        assert gpu.to_host(grads["words_weight"])[:, 0].tolist() == [1, 0, 2]
    assert program.plan.kernels[0][1] == "host"


@pytest.mark.parametrize(("fault", "reason"), [("refuse", "NotSupported"), ("all-wrong", "differs from the portable")])
def test_a_refusal_or_a_mismatch_falls_back_with_a_warning(
    fault, reason, simulation, new_process, expected, monkeypatch
):
    monkeypatch.setenv("SIMULATED_CUDNN", fault)
    with pytest.warns(UserWarning, match=reason) as warned:
        assert_close(run(), (["portable"] * 2, expected))
    assert "Convolution 'first': the cudnn kernel is not used" in str(warned[0].message)
    assert len(warned) <= 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run()


def test_one_wrong_plan_gives_way_to_another(simulation, new_process, expected, monkeypatch):
    monkeypatch.setenv("SIMULATED_CUDNN", "wrong")
    assert_close(run(), (["cudnn"] * 2, expected))


def test_a_slice_at_an_odd_address_gets_portable_kernels(new_process):
    rows = mx.nd.arange(9).reshape(3, 3)
    with pytest.warns(UserWarning, match="odd address"):
        assert mx.sym.square(mx.sym.Variable("x")).eval(x=rows[1:])[0].asnumpy()[0].tolist() == [9, 16, 25]
