"""The table and the plot that `make bench` writes."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import report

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


def test_the_docs_show_the_stored_rows():
    page = (ROOT / "docs/performance.md").read_text()
    rows = [
        each for part in json.loads((ROOT / "benchmarks/results.json").read_text()).values() for each in part["rows"]
    ]
    assert rows
    assert [each["work"] for each in rows if page.count(report.line(each, is_judged=False)) != 1] == []
