"""Where a step's time is counted, on a clock that only the test moves."""

import pytest

import oarlock_mx as mx
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_engine.runtime import stopwatch
from tests.support import jobs
from tests.support.custom_operators import passing_through
from tests.support.training import fit


def test_each_part_gets_its_own_time_and_validation_gets_none(monkeypatch):
    spent = []
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: sum(spent))

    class SlowExchange(SoloExchange):
        def pull(self, *arguments):
            spent.append(5)
            return super().pull(*arguments)

    class SlowOptimizer(mx.optimizer.SGD):
        def update(self, *arguments):
            spent.append(10)

    def slow_batches(batches, seconds):
        for batch in batches:
            spent.append(7)
            yield batch

    monkeypatch.setattr("oarlock_jobs.training.trainer.prefetched", slow_batches)
    net = jobs.classifier(passing_through(lambda *_: spent.append(1)))
    settings = {"validation": jobs.rows(), "epochs": 2, "shards": 2, "optimizer": SlowOptimizer(), "metrics": ["ce"]}
    result = fit(net, jobs.rows(), 8, exchange=SlowExchange, **settings)
    expected = {"data": 7, "compute": 0, "custom_operators": 4, "exchange": 5, "update": 20, "metrics": 0}
    assert len(result.progress) >= 2
    for progress in result.progress:
        assert progress.step_seconds == pytest.approx(expected)
