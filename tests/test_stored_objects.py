"""`objects-0.1.0.zip` has a job's pickle from that release, its files, and what its objects computed there.

It holds every kind of source, operator, metric, optimizer and schedule, and a user's subclass of each built-in one.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from oarlock_jobs.shipping import moved_names
from tests.support.stored_objects import used


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="pickled code runs only on the Python that pickled it")
@pytest.mark.parametrize("kind", ["source", "operator", "metric", "optimizer", "schedule", "initializer"])
def test_a_released_jobs_objects_compute_what_they_did(kind, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("fixtures") / "objects-0.1.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with open("objects.pickle", "rb") as file:
        values = moved_names.load(file)[kind]
    for value, expected in zip(values, json.loads(Path("results.json").read_text())[kind], strict=True):
        for actual, part in zip(used(kind, value), expected, strict=True):
            np.testing.assert_allclose(actual, part, rtol=1e-5, atol=1e-7, err_msg=repr(type(value)))


def test_public_classes_are_pickled_under_public_names():
    modules = [module for name, module in sys.modules.items() if name.startswith(mx.__name__) and "._" not in name]
    exported = [getattr(module, name) for module in (oarlock, *modules) for name in vars(module).get("__all__", ())]
    assert {repr(each) for each in exported if isinstance(each, type) and "._" in each.__module__} == set()
