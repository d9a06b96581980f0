"""The main job, through the whole service."""

import pytest

from oarlock._demo import run_demo

pytest.importorskip("ray")


@pytest.mark.timeout(900)
def test_the_demo_reaches_its_accuracy_with_no_kernel_giving_way(tmp_path, capfd):
    run_demo(2, "gpu", tmp_path)
    said = "".join(capfd.readouterr())
    assert "not used" not in said and "GPU workers" in said
    assert float(said.partition("held-out digits: ")[2].partition("%")[0]) > 98
