"""The names and operators of MXNet's that a project uses and `oarlock_mx` lacks, asked of `oarlock_mx` itself."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import oarlock_mx as mx
from oarlock_engine.formats.symbol_json import graph_from_json, outline
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.support.errors import EngineError
from oarlock_jobs.porting.findings import Kind, Obstacle
from oarlock_jobs.porting.lookup import Found, look_up
from oarlock_jobs.porting.names import EITHER_API, Names, Use, is_guarded
from oarlock_jobs.porting.source import Source
from oarlock_mx._refused import Refused

OPERATOR_REMEDY = "Use the operators in docs/operators.md, or write it as a custom one (docs/custom-operators.md)."
_PACKAGES = {"mxnet": "oarlock_mx", "horovod": "oarlock_mx.horovod"}
_REMEDIES = {
    r"(^|\.)(np|npx|numpy|numpy_extension)(\.|$)": "Use what docs/numpy.md lists, or an operator of mx.nd.",
    r"^(rtc|library)\b": "Oarlock loads no compiled operators. Write it as a custom one (docs/custom-operators.md).",
    r"(?i)onnx": "Use export_model, import_model or import_to_gluon of mx.onnx (docs/onnx.md).",
    r"(?i)tensorrt|quant|^_sg_": "Train in floating point, and convert the file that `oarlock export` writes.",
    r"^base\.(_LIB|check_call|c_|mx_|\w+Handle)": "Oarlock has no C interface. Use the Python call that does the same.",
}


def check(source: Source, names: Names) -> Iterator[Obstacle]:
    for use in names.uses:
        packages = [meaning.partition(".")[0] for meaning in use.meanings]
        if not all(package in _PACKAGES for package in packages) or _is_for_another_framework(use):
            continue
        found = [look_up(_PACKAGES[package], meaning) for package, meaning in zip(packages, use.meanings)]
        if all(_fails(each, use) for each in found) and not _may_be_an_array(use) and not is_guarded(use.node):
            message = f"Oarlock lacks {packages[0]}.{found[0].name}"
            yield source.finding(use.node, Kind.MXNET, message, _remedy(found[0].name, _is_operator(found[0])))


def _fails(found: Found, use: Use) -> bool:
    """A stand-in can be imported and tested for. Only a call fails, which a decorator is and a subclass will be."""
    if found.error is not None or not isinstance(found.value, Refused):
        return found.error is not None
    parent = use.node.parent or use.node
    is_base = parent.type == "argument_list" and parent.parent is not None and parent.parent.type == "class_definition"
    return use.call is not None or parent.type == "decorator" or is_base


def _is_for_another_framework(use: Use) -> bool:
    return use.meanings[0].startswith(("horovod.torch", "horovod.tensorflow", "horovod.keras"))


def _may_be_an_array(use: Use) -> bool:
    """A parameter named F is sometimes a matrix."""
    is_f = tuple(meaning.rpartition(".")[0] for meaning in use.meanings) == EITHER_API
    return is_f and any(hasattr(kind, use.meanings[0].rpartition(".")[2]) for kind in (np.ndarray, mx.nd.NDArray))


def _is_operator(found: Found) -> bool:
    return bool(re.match(r"(contrib\.)?(nd|ndarray|sym|symbol)\.", found.name))


def _remedy(name: str, is_operator: bool) -> str:
    otherwise = OPERATOR_REMEDY if is_operator else "Use what docs/mxnet.md lists, or write it in your project."
    return next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, name)), otherwise)


def check_symbol_file(path: Path) -> Iterator[Obstacle]:
    content = path.read_bytes()
    try:
        operators = outline(content, "It").operators
        # A custom operator is registered only once the project's code has run.
        if operators <= OPERATORS.keys() and "Custom" not in operators:
            graph_from_json(content, "It does not load")
    except EngineError as error:
        yield Obstacle(path, None, Kind.MXNET, str(error).removesuffix("."), "Mend the file, or export it again.")
        return
    lines = content.splitlines()
    for name in operators - OPERATORS.keys():
        mention = re.compile(rb'"op"\s*:\s*"%s"' % re.escape(name.encode(errors="replace")))
        line = next((number for number, text in enumerate(lines, 1) if mention.search(text)), None)
        yield Obstacle(path, line, Kind.MXNET, f"Oarlock lacks the operator {name}", _remedy(name, is_operator=True))
