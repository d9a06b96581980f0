"""The Python samples of the client's pages. Those of docs/testing.md start clusters, and run in tests/recovery."""

import functools
import types

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support import jobs
from tests.support.manual import samples


@pytest.fixture
def run(client, tmp_path, monkeypatch):
    """Runs a page as one program, after the names that it takes for granted. One worker is the cheapest."""
    monkeypatch.chdir(tmp_path)
    thrifty = types.SimpleNamespace(submit=functools.partial(client.submit, workers=1))

    def run_page(page, **given):
        names = {"__name__": "manual", "client": thrifty, **given}
        for sample in samples(page):
            exec(sample, names)
        return types.SimpleNamespace(**names)

    return run_page


def test_jobs(run):
    x, y = jobs.rows(200)
    reading = {"paths": range(200), "load": x.__getitem__, "crop": lambda row, rng: row[:3], "labels": y}
    page = run("jobs.md", mx=mx, np=np, x=x, y=y, **reading)
    trained = page.job.model()
    np.testing.assert_allclose(trained.predict(x), page.model.net(mx.nd.array(x)).asnumpy(), 1e-4, 1e-5)
    weights = {"layer_weight": np.eye(3), "layer_bias": np.zeros(3)}
    assert oarlock.Model(jobs.classifier(), weights).evaluate(page.Augmented()) == {"accuracy": 1}


def test_recovery(client, run):
    job = client.submit(jobs.classifier(), train=jobs.rows(), batch_size=24, workers=1, shards=2)
    assert job.cancel().state == "cancelled"
    run("recovery.md", job=job)
    assert (job.status().state, job.status().last_epoch.epoch) == ("succeeded", 20)


def test_models(run):
    page = run("models.md")
    assert page.scores["accuracy"] == pytest.approx(np.mean(page.classes == page.y[900:]))
    assert page.scores["accuracy"] > 0.8
    assert page.tuned.evaluate((page.x, page.y))["accuracy"] > 0.8
    assert not np.array_equal(page.tuned.params["hidden_weight"], page.model.params["hidden_weight"])
    np.testing.assert_array_equal(page.paired.params["hidden_weight"], page.model.params["hidden_weight"])
    assert page.paired.model.evaluate((page.x, page.y // 2))["accuracy"] > 0.8
