"""The networks of networks.py, layer for layer, in PyTorch."""

from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(784, 1024), _relu(), nn.Linear(1024, 1024), _relu(), nn.Linear(1024, 10))


def lenet():
    layers = [nn.Conv2d(1, 20, 5), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.Tanh(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(800, 500), nn.Tanh(), nn.Linear(500, 10))


def _convolve(channels, filters, size, stride=1, groups=1):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(filters, eps=1e-3)]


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


def resnet50(groups=1, widening=1):
    layers, channels = [*_convolve(3, 64, 7, 2), _relu(), nn.MaxPool2d(3, 2, 1)], 64
    for filters, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and filters > 64 else 1
            inner = widening * filters
            body = [*_convolve(channels, inner, 1), _relu(), *_convolve(inner, inner, 3, stride, groups), _relu()]
            body += _convolve(inner, 4 * filters, 1)
            layers.append(_Residual(body, [] if block else _convolve(channels, 4 * filters, 1, stride)))
            channels = 4 * filters
    return _classifier(layers, channels, 1000)


def resnext50():
    return resnet50(groups=32, widening=2)


def mobilenet():
    layers, channels = [*_convolve(3, 32, 3, 2), _relu()], 32
    for filters, blocks in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(blocks):
            layers += [*_convolve(channels, channels, 3, 2 if block == 0 and filters > 64 else 1, channels), _relu()]
            layers += [*_convolve(channels, filters, 1), _relu()]
            channels = filters
    return _classifier(layers, channels, 1000)
