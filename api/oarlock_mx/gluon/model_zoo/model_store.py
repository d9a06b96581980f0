"""Finding the published weights that MXNet has downloaded before. Oarlock never fetches them."""

import hashlib
import os

from oarlock_engine.data.files import PathName
from oarlock_mx._calling import missing_attribute
from oarlock_mx.base import MXNetError, data_dir

__all__ = ["get_model_file", "short_hash"]

_SHORT_HASHES = {
    "alexnet": "44335d1f",
    "densenet121": "f27dbf2d",
    "densenet161": "b6c8a957",
    "densenet169": "2603f878",
    "densenet201": "1cdbc116",
    "inceptionv3": "ed47ec45",
    "mobilenet0.25": "9f83e440",
    "mobilenet0.5": "8e9d539c",
    "mobilenet0.75": "529b2c7f",
    "mobilenet1.0": "6b8c5106",
    "mobilenetv2_0.25": "ae8f9392",
    "mobilenetv2_0.5": "aabd26cd",
    "mobilenetv2_0.75": "e2be7b72",
    "mobilenetv2_1.0": "36da4ff1",
    "resnet101_v1": "d988c13d",
    "resnet101_v2": "18e93e4f",
    "resnet152_v1": "671c637a",
    "resnet152_v2": "f2695542",
    "resnet18_v1": "a0666292",
    "resnet18_v2": "a81db45f",
    "resnet34_v1": "48216ba9",
    "resnet34_v2": "9d6b80bb",
    "resnet50_v1": "0aee57f9",
    "resnet50_v2": "ecdde353",
    "squeezenet1.0": "264ba497",
    "squeezenet1.1": "33ba0f93",
    "vgg11": "dd221b16",
    "vgg11_bn": "ee79a809",
    "vgg13": "6bc5de58",
    "vgg13_bn": "7d97a06c",
    "vgg16": "e660d456",
    "vgg16_bn": "7f01cf05",
    "vgg19": "ad2f660d",
    "vgg19_bn": "f360b758",
}


def short_hash(name: str) -> str:
    """The start of the SHA-1 of a model's weights, which is part of their file's name."""
    if name not in _SHORT_HASHES:
        raise ValueError(f"No weights were published for {name!r}.")
    return _SHORT_HASHES[name]


def get_model_file(name: str, root: PathName | None = None) -> str:
    """`root` is by default `models` in $MXNET_HOME, or in ~/.mxnet."""
    folder = os.path.expanduser(root or os.path.join(data_dir(), "models"))
    path = os.path.join(folder, f"{name}-{short_hash(name)}.params")
    if not os.path.isfile(path):
        raise MXNetError(
            f"The weights of {name} are not at {path}, and Oarlock does not download them. Copy that file from a "
            "machine where MXNet fetched it, or leave pretrained out and call load_parameters."
        )
    with open(path, "rb") as file:
        if not hashlib.file_digest(file, "sha1").hexdigest().startswith(short_hash(name)):
            raise MXNetError(f"{path} is damaged or holds other weights: its SHA-1 does not start as its name says.")
    return path


__getattr__ = missing_attribute(__name__)
