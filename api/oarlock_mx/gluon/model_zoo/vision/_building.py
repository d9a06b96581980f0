"""What the networks share. Saved weights are named by each layer's place and scope, so both follow MXNet's."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from oarlock_engine.data.files import PathName
from oarlock_mx.context import cpu
from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.contrib.nn import HybridConcurrent
from oarlock_mx.gluon.model_zoo.model_store import get_model_file

Net = TypeVar("Net", bound=HybridBlock)


class Classifier(HybridBlock):
    """`output` turns what `features` finds into a score for each class."""

    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(layers: Iterable[HybridBlock], prefix: str = "") -> nn.HybridSequential:
    """Layers that a generator makes are named inside `prefix`."""
    return _filled(nn.HybridSequential(prefix=prefix), layers)


def side_by_side(branches: Iterable[HybridBlock], prefix: str = "") -> HybridConcurrent:
    return _filled(HybridConcurrent(1, prefix), branches)


def _filled(container: Any, layers: Iterable[HybridBlock]) -> Any:
    with container.name_scope():
        container.add(*layers)
    return container


def convolution(channels: int, kernel: int, stride: int = 1, **options: Any) -> nn.Conv2D:
    """Padded to keep the size, and by default without a bias."""
    return nn.Conv2D(channels, kernel, stride, kernel // 2, **{"use_bias": False, **options})


def relu() -> nn.Activation:
    return nn.Activation("relu")


def stem(channels: int) -> list[HybridBlock]:
    return [convolution(channels, 7, 2), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


def built(
    name: str,
    make: Callable[..., Net],
    pretrained: bool = False,
    ctx: Any = None,
    root: PathName | None = None,
    **kwargs: Any,
) -> Net:
    """`make(**kwargs)`, with the weights that were published as `name` if it is `pretrained`."""
    net = make(**kwargs)
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx=cpu() if ctx is None else ctx)
    return net
