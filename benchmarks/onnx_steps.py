"""A fine-tuning step of all-MiniLM-L6-v2: from its ONNX file in Oarlock, and from Transformers in PyTorch.

A classifier reads the mean of the tokens. The file has no dropout, so neither side has any. Both download the model.
"""

import numpy as np
from gluon_steps import LEARNING_RATE

SHAPE, WIDTH, CLASSES = (32, 32), 384, 77
HEAD = np.random.default_rng(1).standard_normal((CLASSES, WIDTH), "float32") / 20


def batch_of(name):
    """Tokens, their mask and their types, and then the labels."""
    rng = np.random.default_rng(0)
    mask = np.arange(SHAPE[1]) < rng.integers(SHAPE[1] // 2, SHAPE[1], (SHAPE[0], 1))
    return rng.integers(0, 30522, SHAPE), mask.astype(int), np.zeros(SHAPE, int), rng.integers(0, CLASSES, SHAPE[0])


def oarlock_step(name):
    from huggingface_hub import hf_hub_download

    import oarlock_mx as mx
    from oarlock_engine.support.host_memory import keep_freed_memory

    keep_freed_memory()
    encoder = mx.contrib.onnx.import_to_gluon(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), mx.cpu())
    head, criterion = mx.gluon.nn.Dense(CLASSES, in_units=WIDTH), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    head.initialize()
    head.weight.set_data(mx.nd.array(HEAD))
    (parameters := encoder.collect_params()).update(head.collect_params())
    trainer = mx.gluon.Trainer(parameters, "adam", {"learning_rate": LEARNING_RATE})

    def step(batch, drops):
        tokens, mask, types, labels = map(mx.nd.array, batch)
        shares = (mask / mask.sum(axis=1, keepdims=True)).expand_dims(2)
        with mx.autograd.record():
            losses = criterion(head((encoder(tokens, mask, types) * shares).sum(axis=1)), labels)
        losses.backward()
        trainer.step(len(labels))
        return losses.asnumpy()

    return step


def torch_step(name, compiles=False):
    import torch
    import transformers

    torch.set_flush_denormal(True)
    encoder = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    head = torch.nn.Linear(WIDTH, CLASSES)
    head.load_state_dict({"weight": torch.from_numpy(HEAD), "bias": torch.zeros(CLASSES)})
    optimizer = torch.optim.Adam([*encoder.eval().parameters(), *head.parameters()], LEARNING_RATE, fused=True)

    def losses_of(tokens, mask, types, labels):
        shares = (mask / mask.sum(1, keepdim=True))[..., None]
        scores = head((encoder(tokens, mask, types).last_hidden_state * shares).sum(1))
        return torch.nn.functional.cross_entropy(scores, labels, reduction="none")

    compiled = torch.compile(losses_of) if compiles else losses_of

    def step(batch, drops):
        optimizer.zero_grad()
        losses = compiled(*map(torch.from_numpy, batch))
        losses.mean().backward()
        optimizer.step()
        return losses.detach().numpy()

    return step
