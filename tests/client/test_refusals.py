"""Mistakes that can be known beforehand are refused at submission, in words that name them."""

import threading

import numpy as np
import pytest

import oarlock
import oarlock_mx as mx
from tests.support import jobs
from tests.support.custom_operators import passing_through

DATA, LABELS = jobs.rows()
READY = threading.Event()
data = mx.sym.Variable("data")
scores = mx.sym.FullyConnected(data, num_hidden=3, name="layer")


class Unsendable:
    def __init__(self):
        self.guard = threading.Condition()

    def __len__(self):
        return 8

    def read(self, indices, rng):
        return {"data": DATA[indices], "softmax_label": LABELS[indices]}


MISTAKES = {
    "must be an oarlock_mx Symbol": {"symbol": "model-symbol.json"},
    "Convolution 'conv': kernel=(3, 3) needs NCHW data": {
        "symbol": jobs.classifier(lambda hidden: mx.sym.Convolution(hidden, kernel=(3, 3), num_filter=3, name="conv"))
    },
    "is float16, but the other inputs call for float32": {"symbol": jobs.classifier(lambda h: h + h.astype("float16"))},
    "Output 'layer_output' is not a loss": {"symbol": scores, "train": DATA},
    "nothing to train": {"symbol": mx.sym.BlockGrad(scores), "train": DATA},
    "Batches are not padded": {"symbol": jobs.classifier(lambda h: h.reshape((10, 3))), "batch_size": 10},
    "needs the input 'softmax_label'": {"train": DATA},
    "Did you mean 'softmax_label'?": {"train": {"data": DATA, "softmax_lable": LABELS}},
    "'data' has 24, 'softmax_label' has 23": {"train": (DATA, LABELS[1:])},
    "train has no rows": {"train": (DATA[:0], LABELS[:0])},
    "must be an array of real numbers": {"train": (DATA, LABELS.astype(str))},
    "'softmax_label' has shape (8, 2)": {"train": (DATA, np.zeros((24, 2)))},
    "In train, 'softmax_label' is 3 in row 5": {"train": (DATA, np.where(np.arange(24) == 5, 3, LABELS))},
    "In validation, 'softmax_label' is -1 in row 0": {"validation": (DATA, np.full(24, -1)), "metrics": "acc"},
    "is nan in row 0": {"train": (DATA, np.full(24, np.nan))},
    "does not fit a shard of validation": {"validation": (DATA[:, :3], LABELS)},
    "train must be (inputs, labels)": {"train": "train.csv"},
    "batch_size must be a whole number": {"batch_size": 0.5},
    "shards=1 would leave some of the 2 workers": {"workers": 2, "shards": 1},
    "Job asks for 5 CPU workers; the cluster has 4. Submit with workers=4 and shards=5": {"workers": 5},
    "no optimizer called 'adamm'": {"optimizer": "adamm"},
    "has no option 'momentun'": {"optimizer_params": {"momentun": 0.9}},
    "learning_rate must be a number": {"optimizer_params": {"learning_rate": "0.1"}},
    "Did you mean 'layer_weight'?": {"optimizer_params": {"lr_mult": {"layer_wieght": 0}}},
    "learning_rate cannot be negative": {"optimizer_params": {"learning_rate": -0.1}},
    "dtype must be one of": {"dtype": np.int8},
    "kvstore='nccl' needs a GPU for each worker": {"kvstore": "nccl"},
    "no metric to score it": {"validation": (DATA, LABELS)},
    "'mse' needs a head with one value for each label": {"metrics": ["mse"]},
    "labels that are class numbers": {"train": (DATA, np.eye(3)[LABELS]), "metrics": ["acc"]},
    "None of their names": {"params": {"net0_layer_bias": np.ones(3)}, "allow_missing": True, "allow_extra": True},
    "no metric called 'acuracy'": {"metrics": ["acuracy"]},
    "wants the output 'nowhere'": {"metrics": [mx.metric.Accuracy(output_names=["nowhere"])]},
    "cannot tell how to fill 'offset'": {
        "symbol": jobs.classifier(lambda h: mx.sym.broadcast_add(h, mx.sym.var("offset", shape=(1, 3))))
    },
    "The global 'READY' of module": {"symbol": jobs.classifier(passing_through(lambda *_: READY.is_set()))},
    "The attribute 'guard' of the job's train source": {"train": Unsendable()},
    "code_dir must be a folder": {"code_dir": "/nowhere/at/all"},
    "one line": {"name": "two\nlines"},
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_refused_with_its_cause_and_never_stored(complaint, client):
    before = len(client.jobs())
    with pytest.raises(oarlock.JobRefused) as refusal:
        client.submit(
            **{"symbol": jobs.classifier(), "train": (DATA, LABELS), "batch_size": 8, "workers": 1}
            | MISTAKES[complaint]
        )
    assert complaint in str(refusal.value)
    assert len(client.jobs()) == before


def test_one_error_lists_every_missing_extra_and_misshapen_parameter(client):
    with pytest.raises(oarlock.JobRefused) as refusal:
        jobs.train(client, jobs.classifier(), params={"arg:layer_weight": np.ones((3, 5)), "aux:old_mean": np.ones(2)})
    for part in ("'layer_weight' has shape (3, 5)", "Missing: layer_bias", "allow_missing", "old_mean", "allow_extra"):
        assert part in str(refusal.value)


def test_an_unknown_option_is_refused_by_name(client):
    with pytest.raises(TypeError, match="num_epoch"):
        jobs.train(client, jobs.classifier(), num_epoch=3)
