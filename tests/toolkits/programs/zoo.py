"""Trains and exports models of GluonCV's zoo, under MXNet or Oarlock: `zoo.py STAGE FOLDER [MODEL...]`.

"record" writes weights and results to the folder. "compare" starts from those weights, holds its results to the
recorded ones, and writes its own files. "read" loads those. MXNet trains the video models only with
MXNET_MKLDNN_ENABLED=0, and runs DCNv2 only on a GPU.
"""

import sys
import traceback
import warnings

import gluoncv
import mxnet as mx
import numpy as np
from gluoncv.model_zoo import action_recognition
from mxnet import autograd, gluon, nd


def images(size, batch=2):
    return [(batch, 3, size, size)]


def clips(frames, size):
    return [(2, 3, frames, size, size)]


BARE = {"pretrained_base": False}
SEGMENTS = {**BARE, "crop_size": 48}
ACTIONS = {**BARE, "nclass": 5, "num_segments": 2}
"""For the 2-D action models' classes. The zoo's functions for them work only with downloaded weights."""
FEW_REGIONS = {
    **{f"rpn_{mode}_{when}_nms": 16 for mode in ("train", "test") for when in ("pre", "post")},
    "classes": ["a", "b"],
    "num_sample": 4,
    "max_num_gt": 1,
    "rpn_channel": 16,
    "rpn_min_size": 1,
    "post_nms": 4,
}
PYRAMID = {
    **BARE,
    **FEW_REGIONS,
    "base_network_name": "resnet18_v1b",
    "num_fpn_filters": 16,
    "num_box_head_dense_filters": 16,
    "min_stage": 2,
    "max_stage": 6,
    "strides": (4, 8, 16, 32, 64),
    "scales": (2, 4, 8, 16, 32),
    "roi_size": (7, 7),
}
MODELS = {
    "cifar_resnet20_v1": (images(32), {}),
    "ssd_300_mobilenet0.25_voc": (images(128, 8), BARE),
    "yolo3_mobilenet0.25_voc": (images(64), BARE),
    "faster_rcnn": (images(64, 1), FEW_REGIONS),
    "custom_mask_rcnn_fpn": (images(64, 1), {**PYRAMID, "mask_channels": 8, "rcnn_max_dets": 4}),
    "center_net_resnet18_v1b_voc": (images(64), BARE),
    "center_net_resnet18_v1b_dcnv2_voc": (images(64), BARE),
    "center_net_dla34_dcnv2_voc": (images(64), BARE),
    "fcn_resnet50_voc": (images(48), SEGMENTS),
    "psp_resnet50_ade": (images(48), SEGMENTS),
    "deeplab_resnet50_ade": (images(48), SEGMENTS),
    "icnet_resnet50_citys": (images(96), {**BARE, "crop_size": 96}),
    "fastscnn_citys": (images(64), {"crop_size": 64}),
    "danet_resnet50_citys": (images(48), SEGMENTS),
    "simple_pose_resnet18_v1b": (images(64), BARE),
    "mobile_pose_mobilenetv3_small": (images(64), BARE),
    "siamrpn_alexnet_v2_otb15": (images(127, 1) + images(287, 1), {}),
    "monodepth2_resnet18_kitti_stereo_640x192": (images(64), BARE),
    "monodepth2_resnet18_posenet_kitti_mono_640x192": ([(2, 6, 64, 64)], BARE),
    "resnest14": (images(64), {}),
    "hrnet_w18_small_v1_c": (images(64), {}),
    "hrnet_w18_small_v1_s": (images(64), {}),
    "shufflenet_v1": (images(224), {}),
    "shufflenet_v2": (images(224), {}),
    "r2plus1d_resnet18_kinetics400": (clips(8, 32), {}),
    "i3d_nl5_resnet50_v1_kinetics400": (clips(8, 64), BARE),
    "slowfast_4x16_resnet50_kinetics400": (clips(36, 32), BARE),
    "p3d_resnet50_kinetics400": (clips(16, 32), BARE),
    "resnet18_v1": (images(64), {}),
    "resnet18_v2": (images(64), {}),
    "resnet18_v1b_0.89": (images(64), {}),
    "se_resnet18_v1": (images(64), {}),
    "se_resnext50_32x4d": (images(64), {}),
    "mobilenet0.25": (images(64), {}),
    "mobilenetv2_0.25": (images(64), {}),
    "mobilenetv3_small": (images(64), {}),
    "squeezenet1.1": (images(224, 1), {}),
    "alexnet": (images(64), {}),
    "vgg11_bn": (images(32, 4), {}),
    "dla34": (images(224, 1), {}),
    "darknet53": (images(64), {}),
    "cifar_wideresnet16_10": (images(32), {}),
    "cifar_resnext29_32x4d": (images(16), {}),
    "cifar_residualattentionnet56": (images(32), {}),
    "googlenet": (images(224, 1), {}),
    "densenet121": (images(224, 1), {}),
    "inceptionv3": (images(299, 1), {}),
    "nasnet_4_1056": (images(224, 1), {}),
    "xception": (images(299, 1), {}),
    "senet_154": (images(64), {}),
    "alpha_pose_resnet101_v1b_coco": (images(64), BARE),
    "doublehead_rcnn": (images(64, 1), FEW_REGIONS),
    "deeplab_v3b_plus_wideresnet_citys": (images(48), SEGMENTS),
    "ActionRecResNetV1b": (images(64, 4), {**ACTIONS, "depth": 18}),
    "ActionRecVGG16": (images(32, 4), ACTIONS),
    "ActionRecInceptionV1": (images(224), ACTIONS),
    "ActionRecInceptionV3": (images(299), ACTIONS),
    "c3d_kinetics400": ([(1, 3, 16, 112, 112)], {}),
    "i3d_inceptionv1_kinetics400": (clips(8, 64), BARE),
    "i3d_slow_resnet101_f16s4_kinetics700": (clips(4, 32), BARE),
}
UNSTEADY = {"custom_mask_rcnn_fpn"}
"""On a CPU, MXNet gives other detections from run to run."""


def flat(outputs):
    if isinstance(outputs, dict):
        outputs = list(outputs.values())
    if isinstance(outputs, list | tuple):
        return [array for each in outputs for array in flat(each)]
    return [outputs] if isinstance(outputs, nd.NDArray) else []


def steady(block):
    """Dropout draws other numbers under MXNet, and a few rows' statistics magnify rounding errors."""
    if isinstance(block, gluon.nn.Dropout):
        block._rate = 0
    if isinstance(block, gluon.nn.BatchNorm):
        block._kwargs["use_global_stats"] = True


class Lively(mx.init.Xavier):
    """GluonCV's feature extractors give it vectors too."""

    def _init_weight(self, name, array):
        if array.ndim > 1:
            super()._init_weight(name, array)
        else:
            array[:] = nd.random.uniform(0.5, 1, array.shape)


def region_detector(name, **options):
    """The zoo's functions fix the number of regions, at thousands."""
    zoo = gluoncv.model_zoo
    base, features, top = zoo.resnet18_v1b(), gluon.nn.HybridSequential(), gluon.nn.HybridSequential()
    features.add(base.conv1, base.bn1, base.relu, base.maxpool, base.layer1, base.layer2, base.layer3)
    top.add(base.layer4)
    return (zoo.FasterRCNN if name == "faster_rcnn" else zoo.DoubleHeadRCNN)(features, top, **options)


def built(name):
    shapes, options = MODELS[name]
    with mx.name.NameManager():
        if name.startswith("ActionRec"):
            net = getattr(getattr(action_recognition, name.lower().replace("rec", "rec_")), name)(**options)
        else:
            net = (region_detector if name.endswith("rcnn") else gluoncv.model_zoo.get_model)(name, **options)
    if "rcnn" in name:
        # It is made at its first use, and is in the files from then on.
        assert net.target_generator is not None
    net.apply(steady)
    random = np.random.RandomState(0)
    return net, [nd.array(random.randn(*shape)) for shape in shapes]


def training_outputs(name, net, inputs):
    if "rcnn" in name:
        # Its sampler draws at random, so the heads are compared by what they detect, and add nothing to the gradients.
        outputs = net(*inputs, nd.array([[[8, 8, 40, 48]]]), nd.array([[[1]]]))
        at = 6 if "mask" in name else 5
        with autograd.pause():
            detected = [] if name in UNSTEADY else [each / each.max() for each in net(*inputs)]
        return [*outputs[at : at + 2], outputs[0].sum() * 0, outputs[1].sum() * 0, *detected]
    if "yolo" in name:
        count = 3 * sum((inputs[0].shape[2] // stride) ** 2 for stride in (8, 16, 32))
        targets = [nd.ones((2, count, width)) * 0.5 for width in (1, 2, 2, 2, 20)]
        return net(*inputs, nd.array([[[8, 8, 40, 48]]] * 2), *targets)
    return flat(net(*inputs))


def step(name, net, inputs):
    """The outputs, and a sample of the gradients. The rate is 0, so that the weights serve again."""
    with autograd.record():
        outputs = training_outputs(name, net, inputs)
        loss = sum((each * nd.arange(each.size).reshape(each.shape).cos()).sum() for each in outputs)
    loss.backward()
    trained = [each for _, each in sorted(net._collect_params_with_prefix().items()) if each.grad_req != "null"]
    trained = [each for each in trained if each._data is not None]
    gradients = np.concatenate([each.grad().asnumpy().ravel()[:2000] for each in trained])
    gluon.Trainer(trained, "sgd", {"learning_rate": 0}).step(1, ignore_stale_grad=True)
    return np.concatenate([each.asnumpy().ravel() for each in outputs]), gradients


def record(name, path):
    net, inputs = built(name)
    mx.random.seed(0)
    net.initialize(Lively(magnitude=4))
    outputs, gradients = step(name, net, inputs)
    net.save_parameters(f"{path}.params")
    np.savez(path + ".npz", outputs=outputs, gradients=gradients)


def compare(name, path):
    net, inputs = built(name)
    net.load_parameters(f"{path}.params")
    expected, errors = np.load(path + ".npz"), []
    for hybrid in (False, True):
        net.hybridize(hybrid)
        for found, key in zip(step(name, net, inputs), ("outputs", "gradients")):
            wanted = expected[key].astype(float)
            errors.append(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    net.hybridize()
    net(*inputs)
    net.export(f"{path}-exported")
    net.save_parameters(f"{path}-saved.params")
    # One unit that rounds to the other side of its ReLU moves the gradients far more than the outputs.
    assert all(error < limit for error, limit in zip(errors, [1e-4, 2e-2] * 2)), errors
    return " ".join(f"{error:.0e}" for error in errors)


def read(name, path):
    net, inputs = built(name)
    net.load_parameters(f"{path}-saved.params")
    names = ["data"] if len(inputs) == 1 else ["data0", "data1"]
    imported = gluon.SymbolBlock.imports(f"{path}-exported-symbol.json", names, f"{path}-exported-0000.params")
    for found, wanted in zip(flat(imported(*inputs)), flat(net(*inputs)), strict=True):
        assert found.shape == wanted.shape
        if name not in UNSTEADY:
            np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), atol=1e-3 * wanted.abs().max().asscalar())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    stage, folder, *chosen = sys.argv[1:]
    failed = []
    for model in chosen or MODELS:
        try:
            print(model, globals()[stage](model, f"{folder}/{model}") or "ok", flush=True)
        except Exception:
            print(model, "FAILED", traceback.format_exc(-4), flush=True)
            failed.append(model)
    sys.exit(f"Failed: {failed}" if failed else 0)
