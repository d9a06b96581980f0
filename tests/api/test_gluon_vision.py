import hashlib
from pathlib import Path

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_jobs.shipping import moved_names
from oarlock_mx.gluon.data import DataLoader, vision
from oarlock_mx.gluon.model_zoo import model_store
from oarlock_mx.gluon.model_zoo import vision as models
from tests.support.data_files import image_records, picture

T = vision.transforms


def test_pretrained_weights_come_from_the_models_folder_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    with pytest.raises(mx.MXNetError, match=rf"not at {tmp_path}/models/squeezenet1\.1-\w{{8}}\.params"):
        models.squeezenet1_1(pretrained=True)

    net = models.squeezenet1_1()
    net.initialize()
    net.infer_shape(mx.nd.zeros((1, 3, 224, 224)))
    for parameter in net.collect_params().values():
        parameter._finish_deferred_init()
    net.save_parameters(tmp_path / "saved")
    content = (tmp_path / "saved").read_bytes()
    monkeypatch.setitem(model_store._model_sha1, "squeezenet1.1", hashlib.sha1(content).hexdigest()[:8])
    path = tmp_path / f"models/squeezenet1.1-{model_store.short_hash('squeezenet1.1')}.params"
    path.parent.mkdir()
    path.write_bytes(content)
    loaded = models.get_model("SqueezeNet1.1", pretrained=True, ctx=mx.cpu(1))
    np.testing.assert_array_equal(loaded.output[0].weight.data(mx.cpu(1)), net.output[0].weight.data())

    path.write_bytes(content[:-1])
    with pytest.raises(mx.MXNetError, match="damaged"):
        models.squeezenet1_1(pretrained=True, root=path.parent)


def test_a_small_resnet_learns_from_transformed_records(tmp_path):
    mx.random.seed(0)
    steps = T.Compose([T.Resize(10), T.CenterCrop(8), T.RandomBrightness(0.1), T.ToTensor(), T.Normalize(0.5, 0.25)])
    loader = DataLoader(vision.ImageRecordDataset(image_records(tmp_path, 4)[0]).transform_first(steps), 4)
    net = models.ResNetV2(models.BasicBlockV2, [1], [8, 16], classes=4, thumbnail=True)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.03})
    for _ in range(30):
        ((images, labels),) = loader
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(images), labels)
        loss.backward()
        trainer.step(4)
    assert loss.mean().asscalar() < 0.2


def test_random_transforms_follow_the_seed_and_not_the_workers(tmp_path):
    steps = T.Compose([T.RandomResizedCrop(8), T.RandomFlipLeftRight(), T.RandomColorJitter(0.3, 0.3, 0.3, 0.3)])
    dataset = vision.ImageRecordDataset(image_records(tmp_path)[0]).transform_first(steps)

    def pixels(seed, workers):
        mx.random.seed(seed)
        return [images.asnumpy().tobytes() for images, _ in DataLoader(dataset, 2, num_workers=workers)]

    assert pixels(0, 0) == pixels(0, 3) != pixels(1, 0)


class Noting(T.ToTensor):
    def hybrid_forward(self, F, x):
        assert x.ndim == 3
        return super().hybrid_forward(F, x) + np.random.random()


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("values_at_a_time", [500, 2**18])
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_loader_gives_what_its_datasets_samples_are(monkeypatch, hybridized, values_at_a_time, has_labels):
    monkeypatch.setattr("oarlock_mx.gluon.data._batch_transforms._VALUES_AT_A_TIME", values_at_a_time)
    images = mx.nd.array([picture(number) for number in range(7)], dtype="uint8")
    whole = mx.gluon.data.ArrayDataset(images, *[np.arange(7)] * has_labels)
    steps = T.Compose([T.Resize(10), T.CenterCrop(8), T.Compose([T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 2)])])
    steps.hybridize(hybridized)
    dataset = whole.transform_first(steps).shard(2, 1)
    (batch,) = DataLoader(dataset, 5)
    expected = mx.gluon.data.dataloader.default_batchify_fn([dataset[index] for index in range(3)])
    assert type(batch) is type(expected)
    for found, wanted in zip(batch, expected, strict=True):
        np.testing.assert_array_equal(found.asnumpy(), wanted.asnumpy(), strict=True)


def test_subclasses_and_hooks_of_transforms_still_get_each_image_in_turn():
    images, seen = mx.gluon.data.ArrayDataset(mx.nd.zeros((3, 4, 4, 3))), []
    steps = T.Compose([Noting(), T.Normalize(), T.Cast("float64")])
    steps[1].register_forward_hook(lambda block, inputs, output: seen.append(output.shape))
    np.random.seed(0)
    (batch,) = DataLoader(images.transform_first(steps), 3)
    assert seen == [(3, 4, 4)] * 3
    np.testing.assert_allclose(batch.asnumpy()[:, 0, 0, 0], np.random.RandomState(0).random(3), rtol=1e-6)


@pytest.mark.parametrize("hybridized", [False, True])
def test_each_image_of_a_loaders_batch_draws_what_it_would_alone(monkeypatch, hybridized):
    monkeypatch.setattr("oarlock_mx.gluon.data._batch_transforms._VALUES_AT_A_TIME", 1000)
    images = mx.gluon.data.ArrayDataset(mx.nd.array([picture(0)] * 16, dtype="uint8"))
    last = [T.RandomFlipLeftRight(), T.ToTensor(), T.Normalize(), T.RandomFlipTopBottom()]
    steps = T.Compose([T.RandomResizedCrop(8), T.RandomColorJitter(0.4, 0, 0.4, 0.1), T.RandomLighting(9), *last])
    steps.hybridize(hybridized)

    def batch(**options):
        mx.random.seed(0)
        return next(iter(DataLoader(images.transform_first(steps), 16, **options))).asnumpy()

    np.testing.assert_array_equal(batch(), batch(batchify_fn=lambda samples: mx.nd.stack(*samples)), strict=True)


def test_a_step_may_fill_the_same_array_for_each_sample():
    image = mx.nd.zeros((2, 2, 3))
    steps = T.Compose([mx.gluon.nn.Lambda(lambda number: mx.nd.full(image.shape, number, out=image)), T.Cast("uint8")])
    (batch,) = DataLoader(mx.gluon.data.SimpleDataset(range(3)).transform_first(steps), 3)
    assert batch.asnumpy()[:, 0, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [(80, 80, 3), (24, 16, 16, 3)])
def test_the_compiled_jitter_agrees_with_the_portable_one(monkeypatch, dtype, shape):
    images = mx.nd.array(np.random.default_rng(0).integers(256, size=shape), dtype=dtype)

    def jittered():
        mx.random.seed(0)
        return T.RandomColorJitter(0.4, 0.4, 0.4, 0.2)(images).asnumpy().astype(float)

    compiled = jittered()
    monkeypatch.setattr("oarlock_engine.runtime.eager.LEAST_TUNED_ON_HOST", 2**30)
    gaps = np.abs(compiled - jittered())
    # A mean that is summed in another order can move a byte across a whole number.
    assert (gaps > 1e-3).mean() < 1e-3 and gaps.max() <= (3 if dtype == "uint8" else 1e-3)


def test_saturation_moves_colours_along_the_line_to_their_grey():
    image = picture(0).astype(np.float32)
    grey = (image @ [0.299, 0.587, 0.114])[..., None]
    before, after = image - grey, T.RandomSaturation(0.5)(mx.nd.array(image)).asnumpy() - grey
    factor = (before * after).sum() / (before**2).sum()
    assert 0.5 <= factor <= 1.5 and factor != 1
    np.testing.assert_allclose(after, factor * before, atol=1e-3)


def test_an_exported_model_carries_its_normalisation(tmp_path):
    net = mx.gluon.nn.HybridSequential()
    net.add(T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 2))
    batch = mx.nd.array(picture(0)[None], dtype="uint8")
    (result,) = mx.sym.load_json(net(mx.sym.var("data", dtype="uint8")).tojson()).eval(data=batch)
    np.testing.assert_allclose(result[0], ((picture(0) / 255 - (0.1, 0.2, 0.3)) / 2).transpose(2, 0, 1), atol=1e-6)


def test_missing_and_broken_files_are_named(tmp_path):
    (tmp_path / "test_batch.bin").write_bytes(bytes(3000))
    for attempt, message in (
        (lambda: vision.FashionMNIST(tmp_path), r"train-images-idx3-ubyte\.gz is missing.* FashionMNIST"),
        (lambda: vision.CIFAR10(tmp_path, train=False), r"test_batch\.bin is truncated"),
        (lambda: vision.ImageRecordDataset(image_records(tmp_path, broken=2)[0])[2], r"Image 2 of .*images\.rec"),
    ):
        with pytest.raises(mx.MXNetError, match=message):
            attempt()
    with pytest.raises(ValueError, match="resnet50_v2"):
        models.get_model("resnet50")


def test_a_transforms_size_can_be_changed_after_it_is_made():
    resize, centre, crop = T.Resize(4), T.CenterCrop(4), T.RandomResizedCrop(4)
    resize._size, centre._args, crop._args = 6, ((6, 6), 1), ((6, 6), *crop._args[1:])
    assert [step(mx.nd.array(picture(0))).shape for step in (resize, centre, crop)] == [(6, 6, 3)] * 3


def steps_of_the_release():
    """What `transforms-0.1.0.pickle` holds."""
    return [
        *(T.Resize(12, True), T.CropResize(1, 2, 9, 8, (7, 6), 0), T.RandomFlipLeftRight(), T.RandomFlipTopBottom()),
        *(T.RandomColorJitter(0.1, 0, 0.3, 0.4), T.RandomBrightness(0.2), T.RandomContrast(0), T.RandomSaturation(1.5)),
        *(T.RandomHue(0.1), T.RandomLighting(0.2), T.CenterCrop(5), T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 2)),
    ]


def seeded(transform):
    mx.random.seed(0)
    return transform(mx.nd.array(picture(0), dtype="uint8")).asnumpy()


def test_transforms_that_the_release_pickled_keep_their_settings():
    with (Path(__file__).parents[1] / "fixtures/transforms-0.1.0.pickle").open("rb") as file:
        stored = moved_names.load(file)
    np.testing.assert_array_equal(seeded(stored), seeded(T.Compose(steps_of_the_release())))


def test_transforms_hybridize_and_draw_afresh_at_each_call():
    net = mx.gluon.nn.HybridSequential()
    net.add(*(step for step in steps_of_the_release() if not isinstance(step, T.CenterCrop)))
    plain = seeded(net)
    net.hybridize()
    np.testing.assert_allclose(seeded(net), plain, atol=1e-6)
    assert not np.allclose(net(mx.nd.array(picture(0), dtype="uint8")).asnumpy(), plain)
