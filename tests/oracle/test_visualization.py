import pytest

import oarlock_mx as mx


def summary(mx, options):
    import contextlib
    import io

    with mx.name.NameManager():
        convolved = mx.sym.Convolution(
            mx.sym.var("data"), num_filter=4, kernel=(3, 3), name="a_name_that_is_rather_long"
        )
        pooled = mx.sym.Pooling(mx.sym.BatchNorm(convolved) + convolved, kernel=(2, 2))
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Flatten(pooled), num_hidden=3), name="softmax")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        mx.viz.print_summary(net, {"data": (2, 3, 8, 8)}, **options)
    return printed.getvalue()


@pytest.mark.parametrize("options", [{}, {"line_length": 70, "positions": [20, 40, 50, 70]}])
def test_the_summary_is_the_same_text(mxnet, options):
    assert summary(mx, options) == mxnet(summary, options)
