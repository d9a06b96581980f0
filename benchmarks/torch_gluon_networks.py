"""The networks of gluon_networks.py in PyTorch, with their weights in the same order."""

import torch
from torch import nn
from torch.nn import functional

WORDS = 1000


class _Residual(nn.Module):
    def __init__(self, before, channels, stride):
        super().__init__()
        first = nn.Conv2d(before, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU(inplace=True)
        self.body = nn.Sequential(*first, nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels))
        self.shortcut = nn.Conv2d(before, channels, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet20():
    widths = [16] * 4 + [32] * 3 + [64] * 3
    stem = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    body = [_Residual(before, after, after // before) for before, after in zip(widths, widths[1:])]  # noqa: RUF007
    return nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


class _Encoder(nn.Module):
    def __init__(self, width, heads, activation, dropout=0.0, eps=1e-5):
        super().__init__()
        self.heads, self.activation, self.dropout = heads, activation, nn.Dropout(dropout)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)

    def forward(self, x, mask=None):
        parts = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.project(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(*parts, mask, self.dropout.p * self.training)
        x = self.first_norm(x + self.dropout(self.merge(mixed.transpose(1, 2).flatten(2))))
        return self.second_norm(x + self.dropout(self.narrow(self.activation(self.widen(x)))))


def transformer():
    encoders = (_Encoder(128, 4, functional.relu_) for _ in range(2))
    return nn.Sequential(nn.Embedding(WORDS, 128), *encoders, nn.Linear(128, WORDS))


class _Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embed, self.layers, self.decode = nn.Embedding(WORDS, 200), layer(200, 200, 2), nn.Linear(200, WORDS)

    def forward(self, tokens):
        return self.decode(self.layers(self.embed(tokens))[0])


def lstm():
    return _Recurrent(nn.LSTM)


def gru():
    return _Recurrent(nn.GRU)


class _Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.norm, self.dropout = nn.Embedding(512, 768), nn.LayerNorm(768, 1e-12), nn.Dropout(0.1)
        self.layers = nn.ModuleList(_Encoder(768, 12, functional.gelu, 0.1, 1e-12) for _ in range(12))
        self.words, self.sentences = nn.Embedding(30522, 768), nn.Embedding(2, 768)
        self.pool, self.classify = nn.Linear(768, 768), nn.Linear(768, 2)

    def forward(self, tokens, sentences, lengths):
        places = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.norm(self.dropout(self.words(tokens) + self.sentences(sentences) + self.positions(places)))
        mask = (places < lengths[:, None])[:, None, None]
        for layer in self.layers:
            x = layer(x, mask)
        return self.classify(self.dropout(self.pool(x[:, 0]).tanh()))


def bert():
    return _Bert()
