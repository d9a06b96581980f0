"""Operators made by `oarlock.custom_op` reach the workers."""

import pickle
import subprocess
import sys

import oarlock
import oarlock_mx as mx
from tests.api.test_function_operators import softmax_loss, swish
from tests.support import jobs
from tests.support.compare import assert_close

NOTEBOOK = """
import pickle, sys
import oarlock, oarlock_mx as mx
from oarlock_jobs.shipping.live_code import LiveCode

@oarlock.custom_op
def inner(x, *, by):
    return x * by * GAIN

@oarlock.custom_op
def outer(x):
    return inner(mx.nd.array(x), by=2)

@outer.backward
def outer(grad):
    return grad * 2 * GAIN

GAIN = 5
sys.stdout.buffer.write(pickle.dumps(LiveCode().packed(outer(mx.sym.Variable("x"))._graph, 1)))
"""


def test_a_model_job_trains_as_with_built_in_operators(client):
    @oarlock.custom_op
    def local(x):
        return x

    local.backward(lambda grad: grad)
    hidden = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=3, name="layer")
    ours = softmax_loss(swish(local(hidden), beta=2), name="softmax")
    theirs = mx.sym.SoftmaxOutput(hidden * mx.sym.sigmoid(2 * hidden), name="softmax")
    settings = {"optimizer_params": {"learning_rate": 1.0}, "shards": 2}
    assert_close(*(jobs.train(client, net, **settings).params for net in (ours, theirs)))


def test_a_script_sends_those_of_a_main_module_that_has_no_file(tmp_path):
    graph = pickle.loads(subprocess.check_output([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, timeout=60))()
    executor = mx.sym.Symbol(graph).bind(mx.cpu(), [mx.nd.ones(1)], [mx.nd.zeros(1)])
    assert executor.forward(is_train=True)[0].asscalar() == 10
    executor.backward(mx.nd.full(1, 3))
    assert executor.grad_dict["x"].asscalar() == 30
