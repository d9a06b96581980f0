"""Trains GluonTS's DeepAR on series near 5, and writes its forecasts from before and after serializing."""

from pathlib import Path

import mxnet as mx
import numpy as np
from gluonts.dataset.common import ListDataset
from gluonts.model import Predictor
from gluonts.mx import DeepAREstimator, Trainer


def forecasts(predictor):
    mx.random.seed(0)
    return [each.quantile(0.5) for each in predictor.predict(series)]


np.random.seed(0)
mx.random.seed(0)
series = ListDataset([{"start": "2020-01-01", "target": 4.5 + np.random.rand(60)} for _ in range(4)], "D")
trainer = Trainer(epochs=2, num_batches_per_epoch=25, learning_rate=0.03)
trained = DeepAREstimator("D", 3, trainer=trainer, num_cells=5, num_layers=1, batch_size=8).train(series)
trained.serialize(Path())
np.save("forecasts.npy", [forecasts(trained), forecasts(Predictor.deserialize(Path()))])
