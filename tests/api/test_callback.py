from unittest import mock

import pytest

import oarlock_mx as mx


def test_checkpoints_are_numbered_by_finished_epochs(tmp_path):
    module = mock.Mock()
    callbacks = [mx.callback.do_checkpoint(tmp_path / "net", 2), mx.callback.module_checkpoint(module, "net", 3, True)]
    for epoch in range(5):
        for callback in callbacks:
            callback(epoch, mx.sym.var("w"), {"w": mx.nd.ones(1)}, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net-0002.params", "net-0004.params", "net-symbol.json"]
    module.save_checkpoint.assert_called_once_with("net", 3, True)


@pytest.mark.parametrize(
    "make", [lambda count: mx.callback.Speedometer(1, count), mx.callback.log_train_metric, mx.monitor.Monitor]
)
def test_a_period_of_no_batches_is_refused(make):
    with pytest.raises(ValueError, match="must be positive"):
        make(0)


def test_a_monitor_reports_matching_arrays_as_they_were_at_its_interval():
    executor = mock.Mock(arg_dict={"fc_weight": mx.nd.full(4, 2), "data": mx.nd.ones(1)}, aux_dict={})
    monitor = mx.monitor.Monitor(2, lambda array: array, pattern="fc", sort=True)
    monitor.install(executor)
    report, _ = executor.set_monitor_callback.call_args.args
    output, seen = mx.nd.zeros(1), []
    for batch in range(3):
        monitor.tic()
        output[:] = batch
        report("fc_output", output)
        output[:] = -1
        seen += monitor.toc()
    weight = "[2. 2. 2. 2.]\t"
    assert seen == [
        (1, "fc_output", "0.0\t"),
        (1, "fc_weight", weight),
        (3, "fc_output", "2.0\t"),
        (3, "fc_weight", weight),
    ]
