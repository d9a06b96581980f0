from tests.scripts.test_scripts import run

SCRIPT = """
import os, numpy as np, mxnet as mx
from numpy.lib.arraysetops import unique

class Old(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        values = np.fromstring(in_data[0].asnumpy().tostring(), np.float32)
        total = float(np.reshape(unique(values), newshape=(1, 1))) + np.lib.pad([1], 1, "edge").ptp()
        self.assign(out_data[0], req[0], mx.nd.array([total, os.getpid()]))

@mx.operator.register("old")
class OldProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Old()

first, second = (mx.nd.Custom(mx.nd.full(2, 3, mx.gpu(i)), op_type="old").asnumpy() for i in range(2))
print(first[0], second[0], first[1] != second[1])
"""


def test_every_worker_of_a_script_has_numpy_1s_names(tmp_path):
    (tmp_path / "old.py").write_text(SCRIPT)
    done = run(tmp_path, "--workers", "2", "old.py")
    assert done.stdout == "3.0 3.0 True\n", done.stderr
