"""`mx.metric`: scores of outputs against labels. The built-in ones do not depend on how the rows were batched."""

from oarlock_mx import ndarray  # noqa: F401 (GluonTS imports it from here)
from oarlock_mx.metric._base import EvalMetric, alias, check_label_shapes, register
from oarlock_mx.metric._classification import F1, MCC, Accuracy, TopKAccuracy
from oarlock_mx.metric._composite import CompositeEvalMetric, create
from oarlock_mx.metric._confusion import PCC
from oarlock_mx.metric._custom import CustomMetric, np
from oarlock_mx.metric._likelihood import CrossEntropy, NegativeLogLikelihood, Perplexity
from oarlock_mx.metric._regression import MAE, MSE, RMSE, Caffe, Loss, PearsonCorrelation, Torch

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "Caffe",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
