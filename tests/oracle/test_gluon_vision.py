import gzip
import struct

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_mx.gluon.model_zoo.model_store import _model_sha1
from tests.oracle.test_detection_data import assert_same_distributions
from tests.support.compare import assert_close
from tests.support.data_files import image_records, picture, png


@pytest.mark.parametrize("name", _model_sha1)
def test_every_model_has_mxnets_layers_under_mxnets_names(mxnet, name):
    def describe(mx, name):
        import json

        with mx.name.NameManager():
            net = mx.gluon.model_zoo.vision.get_model(name, classes=7)
            inner = net(mx.sym.var("data")).get_internals()
        side = 299 if "inception" in name else 224
        nodes = json.loads(inner.tojson())["nodes"]
        order = {"elemwise_add": sorted}
        return {
            "wiring": {
                node["name"]: (node["op"], order.get(node["op"], list)(nodes[i[0]]["name"] for i in node["inputs"]))
                for node in nodes
            },
            "shapes": dict(zip(inner.list_outputs(), map(tuple, inner.infer_shape(data=(1, 3, side, side))[1]))),
            "saved": {path: (p.name, p.grad_req) for path, p in net._collect_params_with_prefix().items()},
            "hash": mx.gluon.model_zoo.model_store.short_hash(name),
        }

    ours, theirs = describe(mx, name), mxnet(describe, name)
    for part in theirs:
        assert ours[part] == theirs[part]


@pytest.mark.parametrize(
    ("model", "side"),
    [
        ("resnet.ResNetV1(resnet.BottleneckV1, [2, 1], [8, 16, 32])", 32),
        ("resnet.ResNetV2(resnet.BasicBlockV2, [2, 1], [8, 8, 16], thumbnail=True)", 16),
        ("DenseNet(8, 4, [2, 1], dropout=0.1)", 56),
        ("mobilenet_v2_0_25()", 32),
        ("squeezenet1_1(classes=5)", 224),
        ("inception_v3(classes=5)", 299),
    ],
)
def test_weights_that_mxnet_saved_give_its_scores(mxnet, tmp_path, model, side):
    def scores(mx, model, side, path, saves):
        net = eval(model, dict(vars(mx.gluon.model_zoo.vision)))
        net.initialize(mx.init.MSRAPrelu("in")) if saves else net.load_parameters(path)
        result = net(mx.nd.array(np.random.RandomState(0).randn(1, 3, side, side))).asnumpy()
        if saves:
            net.save_parameters(path)
        return result

    theirs = mxnet(scores, model, side, str(tmp_path / "net.params"), True)
    assert_close(scores(mx, model, side, str(tmp_path / "net.params"), False), theirs, 1e-4)


def test_contrib_layers(agree):
    def run(mx):
        nn, results = mx.gluon.contrib.nn, []
        for rank, factor in ((1, 3), (2, 2), (2, (2, 3)), (3, (1, 2, 3))):
            shuffle, shape = getattr(nn, f"PixelShuffle{rank}D")(factor), (2, 12, 2, 3, 4)[: 2 + rank]
            shuffle.hybridize(rank > 1)
            results.append((repr(shuffle), shuffle(mx.nd.arange(int(np.prod(shape))).reshape(shape)).asnumpy()))
        for branches in (nn.Concurrent(), nn.HybridConcurrent(0)):
            branches.add(nn.Identity(), mx.gluon.nn.Activation("tanh"))
            results.append(branches(mx.nd.ones((2, 3))).asnumpy())
        return results

    agree(run)


def test_transforms(agree):
    def run(mx, pixels):
        T, image = mx.gluon.data.vision.transforms, mx.nd.array(pixels, dtype="uint8")
        tensor = T.Compose([T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 2), T.Cast("float64")])
        tensor.hybridize()
        batched = [T.Resize(9), T.Resize(9, True), T.Resize((7, 9), True), T.CropResize(1, 2, 9, 8, (5, 4), 1), tensor]
        singles = [*batched, T.CenterCrop(9), T.CenterCrop((40, 12)), T.CropResize(1, 2, 3, 4), T.ToTensor()]
        results = [step(image) for step in singles] + [step(mx.nd.stack(image, image)) for step in batched]
        return [(result.asnumpy(), str(np.dtype(result.dtype))) for result in results]

    agree(run, picture(0), tolerance=0.006)


@pytest.mark.parametrize(
    "transform",
    [
        "RandomResizedCrop(6)",
        "Compose([RandomFlipLeftRight(), RandomApply(RandomFlipTopBottom(), 0.6)])",
        "RandomBrightness(0.4)",
        "RandomContrast(0.4)",
        "RandomHue(0.2)",
        "RandomColorJitter(0.3, 0.3, hue=0.1)",
        "RandomLighting(0.3)",
    ],
)
def test_transforms_draw_as_mxnets_do(mxnet, transform):
    def corners(mx, transform, pixels):
        import random

        random.seed(0)
        mx.random.seed(0)
        step, image = eval(transform, dict(vars(mx.gluon.data.vision.transforms))), mx.nd.array(pixels, dtype="uint8")
        return np.array([step(image).asnumpy()[0, 0] for _ in range(600)], float)

    assert_same_distributions(corners(mx, transform, picture(1)), mxnet(corners, transform, picture(1)), [2] * 3)


def test_datasets(agree, tmp_path):
    def run(mx, folder):
        import unittest.mock

        vision = mx.gluon.data.vision
        # MXNet would take these small files for damaged ones, and fetch the real ones.
        with unittest.mock.patch.multiple(
            vision.datasets,
            create=True,
            check_sha1=lambda *_: True,
            download=lambda url, path, **_: path + url[url.rindex("/") :],
        ):
            sets = [vision.MNIST(folder), vision.CIFAR10(folder, False), vision.CIFAR100(folder, True)]
        sets += [vision.ImageRecordDataset(folder + "/images.rec"), vision.ImageFolderDataset(folder + "/classes")]
        loaders = (mx.gluon.data.DataLoader(dataset, 9) for dataset in sets)
        batches = [part.asnumpy() for loader in loaders for batch in loader for part in batch]
        return batches, [str(part.dtype) for part in batches], sets[-1].synsets, sets[-1].items

    noise = np.random.default_rng(0).bytes
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(struct.pack(">4I", 2051, 2, 28, 28) + noise(2 * 784)),
        "train-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2I", 2049, 2) + noise(2)),
        **{name: noise(2 * 3073) for name in ("test_batch.bin", *(f"data_batch_{n}.bin" for n in range(1, 6)))},
        **{name: noise(2 * 3074) for name in ("train.bin", "test.bin")},
        **{f"classes/{name}": png(picture(len(name))) for name in ("dog/a.png", "cat/bb.PNG", "cat/a1234.png")},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    image_records(tmp_path)
    agree(run, str(tmp_path), tolerance=0)
