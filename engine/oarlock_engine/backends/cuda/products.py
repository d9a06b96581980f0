"""`dot` and `batch_dot`."""

from oarlock_engine.backends.cuda import cublas
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import Array, Layout
from oarlock_engine.operators.math.products import BatchDot, Product


class CublasProduct(Kernel[Product]):
    name = "cublas"

    @classmethod
    def serves(cls, site: Site[Product]) -> bool:
        dtype = site.outputs[0].dtype
        fits = all(0 < spec.size < 2**31 for spec in site.inputs + site.outputs)
        return fits and dtype in TUNED_DTYPES and site.is_all(dtype)

    @classmethod
    def specimen(cls, site: Site[Product]) -> Site[Product]:
        op, stack = site.op, (3,) if isinstance(site.op, BatchDot) else ()
        left, right = (40, 24) if op.transpose_a else (24, 40), (56, 40) if op.transpose_b else (40, 56)
        return site.resized(stack + left, stack + right)

    def __init__(self, site: Site[Product]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * 2
        self.reads = self.reads._replace(inputs=tuple(index for index in (0, 1) if site.needs_grad[1 - index]))
        self.forward_scratch = self.backward_scratch = [cublas.WORKSPACE]
        left, right = self._shapes = site.op.matrix_shapes(*(spec.shape for spec in site.inputs))
        self._result = (*left[:-2], left[-1 if site.op.transpose_a else -2], right[-2 if site.op.transpose_b else -1])

    def _matrices(self, arrays: list[Array]) -> list[Array]:
        return [None if array is None else array.reshape(shape) for array, shape in zip(arrays, self._shapes)]

    def bind_forward(self, operands: Operands) -> Work:
        (left, right), result = self._matrices([*operands.inputs]), operands.outputs[0].reshape(self._result)
        return cublas.product(left, right, result, operands.scratch[0], self.op.transpose_a, self.op.transpose_b)

    def bind_backward(self, operands: Operands) -> Work:
        (left, right), (left_grad, right_grad) = map(self._matrices, ([*operands.inputs], [*operands.input_grads]))
        grad, (workspace,) = operands.output_grads[0].reshape(self._result), operands.scratch
        turns_left, turns_right, works = self.op.transpose_a, self.op.transpose_b, []
        if left_grad is not None and turns_left:
            works.append(cublas.product(right, grad, left_grad, workspace, turns_right, True))
        elif left_grad is not None:
            works.append(cublas.product(grad, right, left_grad, workspace, False, not turns_right))
        if right_grad is not None and turns_right:
            works.append(cublas.product(grad, left, right_grad, workspace, True, turns_left))
        elif right_grad is not None:
            works.append(cublas.product(left, grad, right_grad, workspace, not turns_left, False))
        return in_turn(*works)
