"""The table and the plot that `make bench` writes."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import estimate, report

ROOT = Path(__file__).parents[1]


def row(unit, oarlock, met=None, **peers):
    return {"work": "a < b", "unit": unit, "oarlock": oarlock, "peers": peers, "target": "2x", "met": met}


@pytest.mark.parametrize(("unit", "expected"), [("ms", 0.5), ("s", 0.5), ("MiB", 0.5), ("images/s", 0.25), ("x", 0.25)])
def test_oarlock_is_held_against_its_best_peer(unit, expected):
    assert report.advantage(row(unit, 2, one=1, other=8)) == expected


def test_a_missed_target_shows_in_the_table_and_the_plot():
    rows = [row("ms", 2, met=True, peer=8), row("ms", 4, met=False, peer=2), row("ms", 1, met=True)]
    assert report.line(rows[1]) == "| a < b | ms | 4.00 | peer 2.00 | 0.50x | 2x: **missed** |"
    _, ahead, behind = ElementTree.fromstring(report.plot(rows)).iterfind("{*}rect")
    assert float(ahead.get("width")) == pytest.approx(2 * float(behind.get("width")), abs=0.2)
    assert ahead.get("fill") != behind.get("fill")


def test_the_estimate_follows_from_the_rows():
    figures = {
        "A meeting with no gradients, 2 workers": 0.2,
        "A meeting with no gradients, 8 workers": 0.8,
        "Exchange of 102 MB through shared memory, 8 workers": 20,
        estimate.time_work(1, "unshaped"): 40,
        estimate.time_work(1, "10 Gbit/s"): 100,
        estimate.bytes_work(2, 1): 1,
        estimate.bytes_work(8, 2): 1.75,
    }
    rows = [{"work": work, "oarlock": figure} for work, figure in figures.items()]
    text = estimate.text(rows)
    assert text.startswith("**This is an estimate")
    # On 4 hosts: 20 ms for a host's sum, 1.5 times the two hosts' time, and 3.2 ms for the meeting.
    assert "| ResNet-50 | 32 | 83 | 17.5x to 27.5x | 173 | 11.7x to 15.5x |" in text
    assert "|" not in estimate.text(rows[1:])


def test_the_docs_show_the_stored_rows():
    page = (ROOT / "docs/performance.md").read_text()
    rows = [
        each for part in json.loads((ROOT / "benchmarks/results.json").read_text()).values() for each in part["rows"]
    ]
    assert rows
    assert [each["work"] for each in rows if page.count(report.line(each, is_judged=False)) != 1] == []


def test_the_timed_step_still_fits_the_engine():
    command = [sys.executable, ROOT / "benchmarks/step_time.py", "--measure", "mlp", "Oarlock"]
    first, second = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)["outputs"]
    assert first != second
