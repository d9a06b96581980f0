"""Trains GluonNLP's models a few steps, and writes the results to `NAME.npz`. The first run leaves the weights."""

import os
import sys

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

random = np.random.RandomState(0)
SOURCE, TARGET = nd.array(random.randint(4, 20, (3, 6))), nd.array(random.randint(4, 20, (3, 5)))
LENGTHS = nd.array([6, 3, 4])
cross_entropy = gluon.loss.SoftmaxCELoss()


def train(net, loss_of, hybrid, optimizer, rate):
    path = f"{type(net).__name__}.params"
    if not os.path.exists(path):
        net.initialize(mx.init.Normal(0.2))
        loss_of()
        net.save_parameters(path)
    net.load_parameters(path)
    net.hybridize(hybrid, static_alloc=True)
    trainer, results = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": rate}), []
    for _ in range(3):
        with autograd.record():
            loss = loss_of()
        loss.backward()
        trained = [each for each in net.collect_params().values() if each.grad_req != "null"]
        results += [loss, nlp.utils.clip_grad_global_norm(trained, 5.0)]
        trainer.step(1, ignore_stale_grad=True)
    return results


def bert(hybrid):
    encoder = nlp.model.BERTEncoder(num_layers=2, units=8, hidden_size=16, max_length=10, num_heads=2, dropout=0.0)
    net = nlp.model.BERTModel(encoder, 20, 2, units=8, embed_size=8)

    def loss():
        _, _, follows, words = net(SOURCE, nd.zeros_like(SOURCE), LENGTHS, nd.array([[0, 1]] * 3))
        return cross_entropy(words, TARGET[:, :2]).mean() + cross_entropy(follows, nd.array([0, 1, 0])).mean()

    return train(net, loss, hybrid, "bertadam", 0.01)


def translation(hybrid):
    vocabulary = nlp.Vocab(nlp.data.count_tokens([str(word) for word in range(16)]))
    parts = nlp.model.transformer.get_transformer_encoder_decoder(
        units=8, hidden_size=16, dropout=0.0, num_layers=2, num_heads=2, max_src_length=20, max_tgt_length=20
    )
    net = nlp.model.translation.NMTModel(vocabulary, vocabulary, *parts, embed_size=8, tie_weights=True, prefix="t_")
    masked, lengths = nlp.loss.MaskedSoftmaxCELoss(), nd.array([5, 2, 3])

    def loss():
        return masked(net(SOURCE, TARGET, LENGTHS, lengths)[0], TARGET, lengths).mean()

    def decode(words, states):
        scores, states, _ = net.decode_step(words, states)
        return nd.log_softmax(scores), states

    results = train(net, loss, hybrid, "adam", 0.01)
    first, last = vocabulary[vocabulary.bos_token], vocabulary[vocabulary.eos_token]
    search = nlp.model.BeamSearchSampler(3, decode, last, nlp.model.BeamSearchScorer(), max_length=6)
    states = net.decoder.init_state_from_encoder(net.encode(SOURCE, valid_length=LENGTHS)[0], LENGTHS)
    return [*results, *search(nd.full((3,), first), states)]


def awd_lstm(hybrid):
    """Its weight dropout is on, at a rate that drops nothing."""
    net = nlp.model.train.AWDRNN("lstm", 20, 8, 12, 3, True, 0, 1e-9, 0, 0, 0)

    def loss():
        return cross_entropy(net(SOURCE.T, net.begin_state(batch_size=3, func=nd.zeros))[0], SOURCE.T).mean()

    return train(net, loss, hybrid, "sgd", 0.3)


found = {
    f"{model.__name__} {hybrid=}": np.concatenate([each.asnumpy().ravel() for each in model(hybrid)])
    for model in (bert, translation, awd_lstm)
    for hybrid in (False, True)
}
np.savez(sys.argv[1], **found)
