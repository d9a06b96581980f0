import contextlib
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock

SCRIPT = Path(__file__).parents[2] / "examples" / "focal_detector.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def test_it_runs_with_tiny_settings(client, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(oarlock, "local", lambda workers: contextlib.nullcontext(client))
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--epochs", "1", "--scenes", "40", "--output", str(tmp_path)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert re.search(r"mAP at IoU 0.5 on 5 held-out scenes: 0\.\d{3} ", capsys.readouterr().out)
    assert (tmp_path / "model-0001.params").exists()


def test_the_gradient_is_that_of_the_loss(example):
    target = np.array([[0, 2, -1, 1, 0], [0, 0, 0, 0, -1]], "f")
    assert oarlock.check_op(example["focal_loss"], [(2, 3, 5), target], loss=lambda output: output)


def test_average_precision_counts_repeats_and_misses(example):
    first, second, third = [0, 0, 0.2, 0.2], [0.5, 0.5, 0.9, 0.9], [0, 0.6, 0.3, 0.9]
    labels = np.array([[[0, *first], [0, *second]], [[0, *third], [-1] * 5]])
    detections = np.array([
        [[0, 0.9, *first], [0, 0.8, *first], [0, 0.6, *second]],
        [[1, 0.95, *third], [0, 0.7, *first], [-1, 0.5, *third]],
    ])  # fmt: skip
    # Ranked, they are right, a repeat, wrong and right; one object of the three is never found.
    assert example["average_precision"](detections, labels, 0, 0.5) == pytest.approx((1 + 2 / 4) / 3)
