"""cuDNN's attention, on arrays of (batch, heads, rows, columns) under the front end's names for them.

Its dropout is not Oarlock's, and it leaves the gradients of padding unwritten, as cuDNN may.
"""

import os

import numpy as np


def _scores(settings, arrays):
    scores = arrays["q"].astype("f") @ arrays["k"].astype("f").mT * np.float32(settings["attn_scale"])
    if "bias" in arrays:
        scores += arrays["bias"].astype("f")
    return np.where(_is_key(settings, arrays).mT, scores, -np.inf)


def _is_key(settings, arrays):
    batch, _, keys, _ = arrays["k"].shape
    if not settings.get("use_padding_mask"):
        return np.ones((batch, 1, keys, 1), bool)
    assert (arrays["seq_len_q"] == arrays["q"].shape[2]).all()
    assert ((arrays["seq_len_kv"] >= 0) & (arrays["seq_len_kv"] <= keys)).all()
    return np.arange(keys)[:, None] < arrays["seq_len_kv"]


def _dropout(settings, arrays, shape, stream=0):
    if not (chance := settings.get("dropout_0")):
        return 1
    seed = [arrays[name].item() % 2**64 for name in ("dropout_1", "dropout_2")]
    return (np.random.default_rng([*seed, stream]).random(shape) >= chance) / np.float32(1 - chance)


def _probabilities(scores, statistics):
    return np.exp(scores - np.where(np.isneginf(statistics), 0, statistics))


def fill_output(settings, arrays):
    scores = _scores(settings, arrays)
    statistics = np.logaddexp.reduce(scores, axis=3, keepdims=True)
    weights = _probabilities(scores, statistics) * _dropout(settings, arrays, scores.shape)
    arrays["O"][...] = weights @ arrays["v"].astype("f")
    if "Stats" in arrays:
        arrays["Stats"][...] = statistics


def fill_gradients(settings, arrays):
    query, key, value, output, grad = (arrays[name].astype("f") for name in ("q", "k", "v", "o", "dO"))
    probabilities = _probabilities(_scores(settings, arrays), arrays["stats"])
    kept = _dropout(settings, arrays, probabilities.shape, int(os.environ.get("SIMULATED_CUDNN") == "another-mask"))
    of_scores = (
        probabilities * (grad @ value.mT * kept - (grad * output).sum(3, keepdims=True)) * settings["attn_scale"]
    )
    arrays["dQ"][...] = of_scores @ key
    for name, values in (("dK", of_scores.mT @ query), ("dV", (probabilities * kept).mT @ grad)):
        np.copyto(arrays[name], values, casting="unsafe", where=_is_key(settings, arrays))


FILLERS = {"attention": fill_output, "attention gradient": fill_gradients}
