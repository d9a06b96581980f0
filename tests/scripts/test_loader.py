"""A DataLoader forks its workers from a script that is talking to Ray."""

from tests.scripts.test_scripts import command

SCRIPT = """
import mxnet as mx

module = mx.mod.Module(
    mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), name="softmax"),
    context=[mx.gpu(0), mx.gpu(1)],
)
module.bind([("data", (4, 1))], [("softmax_label", (4, 1))])
module.init_params()
module.init_optimizer(optimizer_params={"learning_rate": 0.4})
rows = mx.gluon.data.SimpleDataset([-1, 1] * 4).transform(lambda x: (mx.nd.array([x]), mx.nd.array([3 * x])))
for epoch in range(10):
    for data, label in mx.gluon.data.DataLoader(rows, 4, num_workers=2):
        module.forward_backward(mx.io.DataBatch([data], [label]))
        module.update()
print(f"{module.get_params()[0]['fullyconnected0_weight'].asscalar():.2f}")
"""


def test_a_loader_feeds_a_module_on_two_workers(tmp_path):
    (tmp_path / "fed.py").write_text(SCRIPT)
    done = command(tmp_path, "run", "--device", "cpu", "--shards", "2", "--workers", "2", "fed.py")
    assert done.stdout.split() == ["3.00"], done.stderr
