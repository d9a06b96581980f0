"""What Python 3 has removed since 3.6. Python 2's own names stay away: libraries tell the two apart by them."""

import array
import base64
import collections
import collections.abc
import configparser
import errno
import fractions
import inspect
import os
import threading
import time
from typing import Any, NamedTuple
from xml.etree import ElementTree

from oarlock_mx._legacy.patches import Patches


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def getargspec(function: Any) -> ArgSpec:
    full = inspect.getfullargspec(function)
    if full.kwonlyargs:
        raise ValueError(f"{function!r} has keyword-only parameters. Use inspect.signature.")
    return ArgSpec(full.args, full.varargs, full.varkw, full.defaults)


def gcd(a: Any, b: Any) -> Any:
    """Unlike `math.gcd`, it takes fractions and floats, and has the sign of `b`."""
    while b:
        a, b = b, a % b
    return a


def restore(patches: Patches) -> None:
    patches.add(vars(collections), {name: vars(collections.abc)[name] for name in collections.abc.__all__})
    patches.add(vars(base64), {"encodestring": base64.encodebytes, "decodestring": base64.decodebytes})
    patches.add(vars(configparser), {"SafeConfigParser": configparser.ConfigParser})
    patches.add(vars(fractions), {"gcd": gcd})
    patches.add(vars(inspect), {"ArgSpec": ArgSpec, "getargspec": getargspec})
    patches.add(vars(os), {"errno": errno})
    patches.add(vars(time), {"clock": time.process_time})
    patches.add_methods(array.array, {"tostring": array.array.tobytes, "fromstring": array.array.frombytes})
    patches.add_methods(configparser.RawConfigParser, {"readfp": configparser.RawConfigParser.read_file})
    patches.add_methods(threading.Thread, {"isAlive": lambda thread: thread.is_alive()})
    for cls in (ElementTree.Element, ElementTree.ElementTree):
        patches.add_methods(cls, {"getiterator": lambda tree, tag=None: list(tree.iter(tag))})
    patches.add_methods(ElementTree.Element, {"getchildren": lambda element: list(element)})
