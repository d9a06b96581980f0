import contextlib
import functools
import runpy
import sys
from pathlib import Path

import oarlock

EXAMPLE = Path(__file__).parents[2] / "examples/multi_task.py"


def test_it_trains_and_reports_each_head(client, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(oarlock, "local", lambda workers: contextlib.nullcontext(client))
    monkeypatch.setattr(client, "submit", functools.partial(client.submit, workers=1))
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--pictures", "320", "--epochs", "3", "--output", str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    scores = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert list(scores) == ["shape_accuracy", "colour_accuracy", "radius_error"]
    # After so few steps, BatchNorm's moving statistics are not yet fit for validation.
    assert client.jobs()[0].status().last_epoch.metrics["train"]["colour_accuracy"] > 0.5
    assert (tmp_path / "model-symbol.json").exists()
