"""A sample of each toolkit, as installed from PyPI. `programs/zoo.py`, given no model, covers GluonCV's whole zoo."""

import json
from pathlib import Path

import numpy as np

PROGRAMS = Path(__file__).with_name("programs")


def test_gluoncv_agrees_with_mxnet_and_its_files_go_both_ways(run):
    models = "ssd_300_mobilenet0.25_voc", "faster_rcnn", "fastscnn_citys"
    run.mxnet(PROGRAMS / "zoo.py", "record", ".", *models)
    run.oarlock(PROGRAMS / "zoo.py", "compare", ".", *models)
    run.mxnet(PROGRAMS / "zoo.py", "read", ".", *models)


def test_gluoncv_trains_a_detector_on_two_workers_in_mixed_precision(run, tmp_path):
    run.on_two_workers(PROGRAMS / "detector.py")
    plain, mixed = np.loadtxt(tmp_path / "losses.txt")
    assert plain[-1] < 0.9 * plain[0] and (plain != mixed).any()
    np.testing.assert_allclose(mixed, plain, rtol=0.03)


def test_gluonnlp_agrees_with_mxnet(run, tmp_path):
    run.mxnet(PROGRAMS / "language.py", "mxnet")
    run.oarlock(PROGRAMS / "language.py", "oarlock")
    expected, found = np.load(tmp_path / "mxnet.npz"), np.load(tmp_path / "oarlock.npz")
    assert len(expected) == 6
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_gluonts_trains_predicts_and_serializes(run, tmp_path):
    run.oarlock(PROGRAMS / "forecasts.py")
    trained, loaded = np.load(tmp_path / "forecasts.npy")
    np.testing.assert_allclose(trained.mean(), 5, atol=1)
    np.testing.assert_allclose(loaded, trained, rtol=1e-4)


def test_sockeye_trains_on_two_workers_and_translates(run, tmp_path):
    random = np.random.RandomState(0)
    lines = [" ".join(map(str, random.randint(0, 5, random.randint(1, 4)))) for _ in range(100)]
    (tmp_path / "train").write_text("\n".join(lines) + "\n")
    (tmp_path / "check").write_text("\n".join(lines[:5]) + "\n")
    options = """
        -s train -t train -vs check -vt check -o model --shared-vocab --num-layers 1 --num-embed 8
        --transformer-model-size 8 --transformer-attention-heads 2 --transformer-feed-forward-num-hidden 8
        --batch-size 20 --batch-type sentence --initial-learning-rate 0.02 --max-updates 20 --checkpoint-interval 10
        --decode-and-evaluate 0 --device-ids 0 1 --disable-device-locking
    """
    run.on_two_workers("-m", "sockeye.train", *options.split())
    checkpoints = (tmp_path / "model/metrics").read_text().splitlines()
    first, last = (float(line.split("perplexity-train=")[1].split()[0]) for line in checkpoints)
    assert last < first
    translated = run.oarlock("-m", "sockeye.translate", "-m", "model", "--use-cpu", "-i", "check", "--beam-size", "2")
    assert len(translated.splitlines()) == 5 and set(translated.split()) <= set("01234")


def test_the_notebook_callbacks_keep_what_mxnets_do(run):
    expected, found = (json.loads(each(PROGRAMS / "notebook_callbacks.py")) for each in (run.mxnet, run.oarlock))
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)
