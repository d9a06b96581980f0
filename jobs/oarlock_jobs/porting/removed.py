"""What NumPy, Python 3 and PyYAML have removed, and `oarlock run` does not restore. It expects that to be in force."""

import inspect
import re
import sys
from collections.abc import Collection, Iterator

from tree_sitter import Node

from oarlock_jobs.porting.findings import Kind, Obstacle
from oarlock_jobs.porting.lookup import look_up
from oarlock_jobs.porting.names import Names, Use, is_guarded
from oarlock_jobs.porting.source import Source, field, text_of
from oarlock_mx._legacy.numpy_1 import OLD_KEYWORDS

_GUIDE = "See NumPy's 2.0 migration guide for what replaces it."
_NUMPY_REMEDIES = {
    "distutils": "Build with setuptools.",
    "testing.utils": "Import from numpy.testing.",
    "fft.helper": "Import from numpy.fft.",
    "compat": "Use Python 3's own str, bytes and os.fspath.",
    "dual": "Use numpy.linalg or scipy.linalg.",
}
_NO_COPY = "numpy.array(copy=False) now fails where it needs a copy"
_STACKING = ("stack", "vstack", "hstack", "dstack", "column_stack", "row_stack")
_MODULES = {
    "imp": "Use importlib.",
    "imghdr": "Use PIL.Image.open(path).format.",
    "cgi": "Use html.escape, or email.message for headers.",
    "pipes": "Use shlex.quote.",
    "asyncore": "Use asyncio.",
}
"""Those that this Python still has are not reported."""
_FUNCTIONS = {
    "cgi.escape": "Use html.escape.",
    "platform.dist": "Use platform.freedesktop_os_release.",
    "platform.linux_distribution": "Use platform.freedesktop_os_release.",
    **{
        f"scipy.misc.{name}": "Use Pillow or OpenCV to read, write and resize images."
        for name in ("imread", "imsave", "imresize", "imrotate", "toimage", "fromimage")
    },
}


def check(source: Source, names: Names, own_modules: Collection[str]) -> Iterator[Obstacle]:
    for use in names.uses:
        if len(use.meanings) == 1:
            is_numpy = use.meanings[0].partition(".")[0] == "numpy"
            for message, remedy in _in_numpy(use) if is_numpy else _elsewhere(use, own_modules):
                if not is_guarded(use.node):
                    kind = Kind.NUMPY if is_numpy else Kind.LIBRARY
                    yield source.finding(use.node, kind, message, remedy, is_problem=message != _NO_COPY)
    if re.search("""['"]r?U[rb]?['"]""", source.text):
        mode = """(call function: (identifier) @f (#eq? @f "open") arguments: (argument_list (_) . (string) @it))"""
        for node in source.find(mode).get("it", ()):
            if "U" in text_of(node):
                yield source.finding(node, Kind.LIBRARY, "open has no mode U", "Drop the U: it is the default.")


def _arguments(call: Node) -> tuple[list[Node], dict[str, str]]:
    """The positional ones, which include `*args` and `**kwargs`, and the text of the others."""
    given = field(call, "arguments")
    items = [given] if given.type == "generator_expression" else given.named_children
    named = [item for item in items if item.type == "keyword_argument"]
    keywords = {text_of(field(item, "name")): text_of(field(item, "value")) for item in named}
    return [item for item in items if item.type not in ("keyword_argument", "comment")], keywords


def _in_numpy(use: Use) -> Iterator[tuple[str, str]]:
    name, value, error = look_up("numpy", use.meanings[0])
    if error is not None:
        advice = error.partition("2.0 release. ")[2].strip()
        yield f"NumPy has no numpy.{name}", _NUMPY_REMEDIES.get(name) or advice or _GUIDE
        return
    if use.call is None or use.meanings[0] != f"numpy.{name}":
        return
    positional, keywords = _arguments(use.call)
    if name == "array" and keywords.get("copy") in ("False", "0"):
        yield _NO_COPY, "Use np.asarray, or copy=None."
    if name in _STACKING and positional and _is_no_sequence(positional[0]):
        yield f"numpy.{name} takes only a sequence", "Put list(...) around the arrays."
    if inspect.isfunction(function := inspect.unwrap(value)):
        parameters = inspect.signature(function).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for keyword in keywords.keys() - parameters.keys() - OLD_KEYWORDS.get(function.__name__, {}).keys():
                remedy = "Use density=, which differs if the bins are unequal." if keyword == "normed" else _GUIDE
                yield f"numpy.{name} has no {keyword}=", remedy


def _is_no_sequence(node: Node) -> bool:
    is_lazy = node.type == "call" and re.fullmatch(r"map|filter|zip|.*\.values", text_of(field(node, "function")))
    return node.type == "generator_expression" or bool(is_lazy)


def _elsewhere(use: Use, own_modules: Collection[str]) -> Iterator[tuple[str, str]]:
    name = use.meanings[0]
    module = name.partition(".")[0]
    if name in _FUNCTIONS:
        yield f"{name} was removed", _FUNCTIONS[name]
    elif use.is_import and module in _MODULES and module not in sys.stdlib_module_names and module not in own_modules:
        yield f"This Python has no {module}", _MODULES[module]
    elif name in ("yaml.load", "yaml.load_all") and use.call:
        positional, keywords = _arguments(use.call)
        if len(positional) == 1 and "splat" not in positional[0].type and "Loader" not in keywords:
            yield f"{name} needs a Loader", "Use yaml.safe_load, or pass Loader=yaml.FullLoader for Python's tags."
