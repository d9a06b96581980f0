"""A script that feeds a custom loss from ImageDetIter, over four contexts."""

import oarlock_mx as mx
from tests.support.compare import assert_close
from tests.support.data_files import detection_records

PROGRAM = """
import random, sys
import mxnet as mx

class FirstBox(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], ((in_data[0] - in_data[1][:, 1:5]) ** 2).mean())

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], in_data[0] - in_data[1][:, 1:5])
        self.assign(in_grad[1], req[1], 0)

@mx.operator.register("first_box")
class FirstBoxProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["guess", "boxes"]

    def infer_shape(self, shapes):
        return shapes, [(1,)], []

    def create_operator(self, ctx, shapes, dtypes):
        return FirstBox()

random.seed(0)
mx.random.seed(0)
files = {"path_imgrec": sys.argv[1], "path_imgidx": sys.argv[2]}
scenes = mx.image.ImageDetIter(8, (3, 8, 8), shuffle=True, mean=True, std=True, rand_crop=1, **files)
guess = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="box")
loss = mx.sym.Custom(guess, mx.sym.flatten(mx.sym.var("label")), op_type="first_box")
module = mx.mod.Module(loss, label_names=["label"], context=[mx.gpu(shard) for shard in range(4)])
report = lambda progress: print(progress.eval_metric.get()[1])
module.fit(scenes, eval_metric="loss", num_epoch=30, batch_end_callback=report, optimizer_params={"momentum": 0.5})
module.save_params("box.params")
"""


def test_it_learns_the_same_on_one_worker_and_on_two(client, tmp_path):
    code, weights = tmp_path / "code", []
    code.mkdir()
    (code / "train.py").write_text(PROGRAM)
    files = list(detection_records(tmp_path))
    jobs = [client.submit_script(code / "train.py", files, workers=count, shards=4, code_dir=code) for count in (1, 2)]
    for job in jobs:
        job.wait(timeout=200, progress=False)
        losses = [float(line.text) for line in job.logs() if line.text[:1].isdigit()]
        assert len(losses) == 30 and losses[-1] < losses[0] / 2
        (saved,) = [path for path in job.download(tmp_path / job.id) if "tfevents" not in path.name]
        weights.append({name: array.asnumpy() for name, array in mx.nd.load(str(saved)).items()})
    assert_close(*weights)
