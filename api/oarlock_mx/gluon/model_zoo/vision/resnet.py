"""Residual networks (He, Zhang, Ren and Sun). Version 2 normalises and activates before each convolution."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, convolution, relu, stem

_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Unit(HybridBlock):
    """`downsample` puts a convolution on the shortcut."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._arrange(list(self._convolutions(channels, stride, in_channels)))
        self.downsample = (
            self._shortcut(convolution(channels, 1, stride, in_channels=in_channels)) if downsample else None
        )

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> Iterator[HybridBlock]:
        yield convolution(channels, 3, stride, in_channels=in_channels)
        yield convolution(channels, 3, in_channels=channels)

    def _arrange(self, convolutions: list[HybridBlock]) -> None:
        raise NotImplementedError

    def _shortcut(self, projection: HybridBlock) -> HybridBlock:
        return projection


class _UnitV1(_Unit):
    def _arrange(self, convolutions: list[HybridBlock]) -> None:
        *inner, last = convolutions
        layers = [layer for first in inner for layer in (first, nn.BatchNorm(), relu())]
        self.body = chain([*layers, last, nn.BatchNorm()])

    def _shortcut(self, projection: HybridBlock) -> HybridBlock:
        return chain([projection, nn.BatchNorm()])

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(self.body(x) + (x if self.downsample is None else self.downsample(x)), act_type="relu")


class _UnitV2(_Unit):
    def _arrange(self, convolutions: list[HybridBlock]) -> None:
        self._depth = len(convolutions)
        for number, layer in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", layer)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV1(_UnitV1):
    """Two 3x3 convolutions."""


class BasicBlockV2(_UnitV2):
    """Two 3x3 convolutions."""


class BottleneckV1(_UnitV1):
    """A 3x3 convolution on a quarter of the channels. The stride comes before it."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> Iterator[HybridBlock]:
        yield convolution(channels // 4, 1, stride, use_bias=True)
        yield convolution(channels // 4, 3, in_channels=channels // 4)
        yield convolution(channels, 1, use_bias=True)


class BottleneckV2(_UnitV2):
    """A 3x3 convolution on a quarter of the channels, which has the stride."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> Iterator[HybridBlock]:
        yield convolution(channels // 4, 1)
        yield convolution(channels // 4, 3, stride, in_channels=channels // 4)
        yield convolution(channels, 1)


class _ResNet(Classifier):
    """Stage i has `layers[i]` blocks of `channels[i + 1]`. A `thumbnail` network starts without shrinking its input."""

    def __init__(
        self,
        block: Callable[..., HybridBlock],
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(channels) != len(layers) + 1:
            raise ValueError(f"{len(layers)} stages need {len(layers) + 1} numbers of channels, not {len(channels)}.")

        def stage(number: int) -> Iterator[HybridBlock]:
            before, width = channels[number - 1 : number + 1]
            yield block(width, min(number, 2), width != before, in_channels=before, prefix="")
            yield from (block(width, 1, False, in_channels=width, prefix="") for _ in range(1, layers[number - 1]))

        def trunk() -> Iterator[HybridBlock]:
            yield from [convolution(channels[0], 3)] if thumbnail else stem(channels[0])
            yield from (chain(stage(number), f"stage{number}_") for number in range(1, len(channels)))

        with self.name_scope():
            self.features = chain(self._around(trunk()))
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _around(self, trunk: Iterator[HybridBlock]) -> list[HybridBlock]:
        raise NotImplementedError


class ResNetV1(_ResNet):
    def _around(self, trunk: Iterator[HybridBlock]) -> list[HybridBlock]:
        return [*trunk, nn.GlobalAvgPool2D()]


class ResNetV2(_ResNet):
    def _around(self, trunk: Iterator[HybridBlock]) -> list[HybridBlock]:
        whitening = nn.BatchNorm(scale=False, center=False)
        return [whitening, *trunk, nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten()]


def get_resnet(version: int, num_layers: int, *loading: Any, **kwargs: Any) -> Classifier:
    """`loading` is `pretrained`, `ctx` and `root`."""
    if version not in (1, 2) or num_layers not in _STAGES:
        raise ValueError(
            f"A ResNet has version 1 or 2 and one of {list(_STAGES)} layers, not {version} and {num_layers}."
        )
    net, basic, bottleneck = ((ResNetV1, BasicBlockV1, BottleneckV1), (ResNetV2, BasicBlockV2, BottleneckV2))[
        version - 1
    ]
    block, width = (basic, 64) if num_layers < 50 else (bottleneck, 256)
    make = functools.partial(net, block, _STAGES[num_layers], [64, *(width << stage for stage in range(4))])
    return built(f"resnet{num_layers}_v{version}", make, *loading, **kwargs)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (
    functools.partial(get_resnet, 1, n) for n in _STAGES
)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (
    functools.partial(get_resnet, 2, n) for n in _STAGES
)
