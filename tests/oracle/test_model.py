import oarlock_mx as mx
from tests.support.compare import assert_close


def save(mx, prefix):
    net = mx.sym.BatchNorm(mx.sym.Variable("data"), name="bn")
    args = {name: mx.nd.array([1, 2]) for name in net.list_arguments()[1:]}
    auxs = {name: mx.nd.array([3, 4]) for name in net.list_auxiliary_states()}
    mx.model.save_checkpoint(prefix, 12, net, args, auxs)


def load(mx, prefix):
    net, *params = mx.model.load_checkpoint(prefix, 12)
    values = [{name: array.asnumpy() for name, array in arrays.items()} for arrays in params]
    return net.list_arguments(), net.list_auxiliary_states(), net.list_outputs(), values


def test_each_reads_the_others_checkpoint(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    save(mx, ours)
    mxnet(save, theirs)
    assert_close(load(mx, theirs), mxnet(load, ours))


def test_batch_end_param_has_the_same_fields(agree):
    def fields(mx):
        return mx.model.BatchEndParam._fields

    agree(fields)
