"""`oarlock.install_as_mxnet`, each time in a Python of its own."""

import os
import subprocess
import sys

from tests.client.test_code_travel import write

INSTALLING = """
import sys, numpy, oarlock
try:
    import mxnet
except AttributeError:
    pass
oarlock.install_as_mxnet()
finders = len(sys.meta_path)
oarlock.install_as_mxnet()
import mxnet, mxnet.base, oarlock_mx
from mxnet.gluon.nn import Dense
assert (mxnet, mxnet.base, Dense) == (oarlock_mx, oarlock_mx.base, oarlock_mx.gluon.nn.Dense)
assert len(sys.meta_path) == finders and not hasattr(numpy, "NaN")
oarlock.install_as_mxnet(restore_removed=True)
print(numpy.NaN)
"""
SUBMITTING = """
import numpy as np, oarlock
oarlock.install_as_mxnet()
import mxnet as mx

class Push(mx.operator.CustomOp):
    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        from late import gradient
        self.assign(in_grad[0], req[0], gradient())

@mx.operator.register("push")
class PushProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)
    def create_operator(self, ctx, shapes, dtypes):
        return Push()

net = mx.sym.Custom(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="layer"), op_type="push")
with oarlock.connect() as client:
    job = client.submit(net, train=np.ones((2, 1)), batch_size=2, workers=1, optimizer_params={"learning_rate": 1})
    print(job.wait().params["layer_bias"].item())
"""
DEFINING_MODULES = """
import oarlock
oarlock.install_as_mxnet()
import mxnet as mx
utils = "mine"
assert mx.nd.op.relu is mx.nd.relu and mx.sym.op.relu is mx.sym.relu
from mxnet.ndarray import *
assert utils == "mine"
from mxnet.contrib.onnx.onnx2mx.import_model import import_model
from mxnet.gluon.contrib.nn.basic_layers import Identity
from mxnet.io.io import DataDesc
from mxnet.kvstore.base import KVStoreBase
from mxnet.ndarray.op import softmax
from mxnet.numpy.multiarray import ndarray
from mxnet.optimizer.optimizer import SGD
assert import_model is mx.contrib.onnx.import_model and Identity is mx.gluon.contrib.nn.Identity
assert (DataDesc, KVStoreBase, softmax) == (mx.io.DataDesc, mx.kv.KVStoreBase, mx.nd.softmax)
assert (ndarray, SGD) == (mx.np.ndarray, mx.optimizer.SGD)
import mxnet.kvstore.other
"""
LATE = """
from mxnet.ndarray import full
def gradient():
    return float(full((1,), -3).asnumpy())
"""


def python(code, folder, **variables):
    options = {"cwd": folder, "env": os.environ | variables, "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run([sys.executable, "-c", code], **options)


def test_names_are_also_in_the_modules_where_mxnet_defines_them(tmp_path):
    assert "mxnet.kvstore.other is not supported" in python(DEFINING_MODULES, tmp_path).stderr.splitlines()[-1]


def test_it_replaces_an_mxnet_whose_import_failed_and_can_be_repeated(tmp_path):
    write(tmp_path, {"mxnet/__init__.py": "from . import base\nimport numpy\nnumpy.NaN", "mxnet/base.py": ""})
    done = python(INSTALLING, tmp_path)
    assert done.stdout == "nan\n", done.stderr


def test_an_mxnet_that_is_already_imported_is_named(tmp_path):
    write(tmp_path, {"mxnet/__init__.py": ""})
    error = python(INSTALLING, tmp_path).stderr.splitlines()[-1]
    assert error.startswith(f"oarlock.OarlockError: Another mxnet is already imported ({tmp_path}/mxnet/__init__.py)")


def test_a_model_jobs_workers_can_import_mxnet_too(client, tmp_path):
    write(tmp_path, {"late.py": LATE})
    token = client._connection._metadata[0][1].removeprefix("Bearer ")
    done = python(SUBMITTING, tmp_path, OARLOCK_ADDRESS=client.address, OARLOCK_TOKEN=token)
    assert done.stdout == "3.0\n", done.stderr
