"""The residual networks of networks.py, layer for layer, in PyTorch."""

from torch import nn


def _convolve(channels, filters, size, stride=1):
    return [nn.Conv2d(channels, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters, eps=1e-3)]


def _relu():
    return nn.ReLU(inplace=True)


class _Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, data):
        return self.body(data).add_(self.shortcut(data)).relu_()


def _classifier(layers, channels, classes):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def resnet20():
    layers, channels = [*_convolve(3, 16, 3), _relu()], 16
    for filters in (16, 32, 64):
        for block in range(3):
            stride = 2 if block == 0 and filters > 16 else 1
            body = [*_convolve(channels, filters, 3, stride), _relu(), *_convolve(filters, filters, 3)]
            layers.append(_Residual(body, [] if stride == 1 else _convolve(channels, filters, 1, stride)))
            channels = filters
    return _classifier(layers, channels, 10)


def resnet50():
    layers, channels = [*_convolve(3, 64, 7, 2), _relu(), nn.MaxPool2d(3, 2, 1)], 64
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            body = [*_convolve(channels, filters, 1), _relu(), *_convolve(filters, filters, 3, stride), _relu()]
            body += _convolve(filters, 4 * filters, 1)
            layers.append(_Residual(body, [] if block else _convolve(channels, 4 * filters, 1, stride)))
            channels = 4 * filters
    return _classifier(layers, channels, 1000)
