"""Batches that differ in shape, as a detector's do."""

import gc
import tracemalloc

import numpy as np
from cachetools import LRUCache

import oarlock_mx as mx
from oarlock_engine.backends.backend import PLANS_KEPT
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.devices import HOST
from tests.support.custom_operators import passing_through


def module_of(net, **options):
    module = mx.mod.Module(net, label_names=None, context=[mx.cpu(0), mx.cpu(1)], **options)
    module.bind([("data", (4, 3, 16, 16))])
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1e-6})
    return module


def convolved(data, name):
    return mx.sym.Convolution(data, kernel=(3, 3), num_filter=8, name=name)


def test_memory_stays_flat_over_500_batches_of_differing_sizes(monkeypatch):
    # The cache of kernels has room for a deep network's. This one's would not fill it in 500 batches.
    monkeypatch.setattr(backend_for(HOST), "_chosen", LRUCache(PLANS_KEPT))
    hidden = passing_through(lambda *_: None)(convolved(mx.sym.var("data"), "first"))
    module = module_of(mx.sym.MakeLoss(mx.sym.mean(hidden)))
    sizes = [(height, width) for height in range(20, 45) for width in range(20, 40)]
    np.random.default_rng(0).shuffle(sizes)

    def held_after(batches):
        for size in batches:
            module.forward_backward(mx.io.DataBatch([mx.nd.ones((4, 3, *size))], []))
            module.update()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([(45, 40), *sizes[:300]])
    tracemalloc.start()
    try:
        # By then, every cached plan is one that was made while tracing.
        settled = held_after(sizes[300 : 300 + 3 * PLANS_KEPT])
        assert held_after(sizes[300 + 3 * PLANS_KEPT :]) < 1.2 * settled
    finally:
        tracemalloc.stop()


def test_outgrown_arenas_are_freed_and_plans_stay_small_without_the_collector():
    module = module_of(mx.sym.MakeLoss(mx.sym.mean(convolved(mx.sym.var("data"), "first"))))
    gc.disable()
    tracemalloc.start()
    try:
        held = []
        for size in range(400, 412):
            module.forward_backward(mx.io.DataBatch([mx.nd.ones((4, 3, size, size))], []))
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    # Nine more plans are kept by then, and all of them take less than one arena that stayed would.
    one_shards_activations_and_gradients = 2 * (2 * 8 * 400 * 400 * 4)
    assert held[-1] - held[2] < one_shards_activations_and_gradients


def test_no_backward_runs_below_the_last_trained_weight():
    phases = set()
    below = passing_through(lambda phase, *_: phases.add(phase))(convolved(mx.sym.var("data"), "first"))
    net = mx.sym.MakeLoss(mx.sym.mean(convolved(below, "second")))
    batch = mx.io.DataBatch([mx.nd.ones((4, 3, 16, 16))], [])
    module_of(net, fixed_param_names=["first_weight", "first_bias"]).forward_backward(batch)
    assert phases == {"forward"}
    module_of(net, fixed_param_names=["first_weight"]).forward_backward(batch)
    assert phases == {"forward", "backward"}
