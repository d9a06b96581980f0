"""Gluon's networks, for whichever `mxnet` can be imported. Each gives scores with the classes on its last axis."""

from mxnet import gluon
from mxnet.gluon import nn

WORDS = 1000


class Residual(nn.HybridBlock):
    def __init__(self, channels, stride):
        super().__init__()
        self.body = nn.HybridSequential()
        self.body.add(nn.Conv2D(channels, 3, stride, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(nn.Conv2D(channels, 3, 1, 1, use_bias=False), nn.BatchNorm())
        self.shortcut = nn.Conv2D(channels, 1, stride, use_bias=False) if stride > 1 else None

    def hybrid_forward(self, F, x):
        return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


class Encoder(nn.HybridBlock):
    def __init__(self, width=128, heads=4):
        super().__init__()
        self.heads, self.scale = heads, (width / heads) ** -0.5
        self.project, self.merge = nn.Dense(3 * width, flatten=False), nn.Dense(width, flatten=False)
        self.widen, self.narrow = nn.Dense(4 * width, "relu", flatten=False), nn.Dense(width, flatten=False)
        self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        query, key, value = (
            F.reshape(F.transpose(F.reshape(part, (0, 0, self.heads, -1)), (0, 2, 1, 3)), (-3, 0, 0))
            for part in F.split(self.project(x), 3, axis=2)
        )
        mixed = F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True) * self.scale), value)
        mixed = F.reshape(F.transpose(F.reshape(mixed, (-4, -1, self.heads, 0, 0)), (0, 2, 1, 3)), (0, 0, -1))
        x = self.first_norm(x + self.merge(mixed))
        return self.second_norm(x + self.narrow(self.widen(x)))


def _sequence(*blocks):
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def resnet20():
    stem = nn.Conv2D(16, 3, 1, 1, use_bias=False), nn.BatchNorm(), nn.Activation("relu")
    body = [Residual(width, 2 if at == 0 and width > 16 else 1) for width in (16, 32, 64) for at in range(3)]
    return _sequence(*stem, *body, nn.GlobalAvgPool2D(), nn.Dense(10))


def transformer():
    return _sequence(nn.Embedding(WORDS, 128), Encoder(), Encoder(), nn.Dense(WORDS, flatten=False))


def lstm(layer=gluon.rnn.LSTM):
    return _sequence(nn.Embedding(WORDS, 200), layer(200, 2, input_size=200), nn.Dense(WORDS, flatten=False))


def gru():
    return lstm(gluon.rnn.GRU)


def bert():
    """GluonNLP's own, as it is fine-tuned. It also takes each token's sentence, and each row's length."""
    from gluonnlp.model import BERTClassifier, BERTEncoder, BERTModel

    encoder = BERTEncoder(num_layers=12, units=768, hidden_size=3072, max_length=512, num_heads=12, dropout=0.1)
    model = BERTModel(encoder, 30522, 2, units=768, embed_size=768, use_decoder=False, use_classifier=False)
    return BERTClassifier(model, 2, dropout=0.1)
