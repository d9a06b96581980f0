"""Softmax with the focal loss of Lin et al. (2017): -(1 - p)^gamma * log(p) for the true class."""

from typing import Any

import oarlock_mx as mx


class FocalLoss(mx.operator.CustomOp):
    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self.assign(out_data[0], req[0], mx.nd.softmax(in_data[0]))

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        probabilities, label = out_data[0], in_data[1]
        right = mx.nd.pick(probabilities, label, keepdims=True).clip(1e-7, 1 - 1e-7)
        # The gradient is that of cross-entropy, shrunk for the examples that are already easy.
        weight = (1 - right) ** (self.gamma - 1) * (1 - right - self.gamma * right * mx.nd.log(right))
        self.assign(in_grad[0], req[0], weight * (probabilities - mx.nd.one_hot(label, probabilities.shape[1])))


@mx.operator.register("digits_focal_loss")
class FocalLossProp(mx.operator.CustomOpProp):
    def __init__(self, gamma: str = "2") -> None:
        super().__init__(need_top_grad=False)
        self.gamma = float(gamma)

    def list_arguments(self) -> list[str]:
        return ["data", "label"]

    def infer_shape(self, in_shape: Any) -> Any:
        return [in_shape[0], in_shape[0][:1]], [in_shape[0]]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> FocalLoss:
        return FocalLoss(self.gamma)
