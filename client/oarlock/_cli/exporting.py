"""`oarlock export`."""

import json
import os
import re
import runpy
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click

from oarlock import _text
from oarlock._cli import json_form
from oarlock._cli.conventions import CommandError, Exit, address_option, connected, json_option, overwrite_option

_INPUT = re.compile(r"(?:([^=]+)=)?\(?(\d+(?:\s*[,xX]\s*\d+)*),?\)?(?::(\w+))?")
_TRANSLATIONS = "ONNX_TRANSLATIONS"


@click.command()
@click.argument("model")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--input",
    "inputs",
    metavar="[NAME=]SHAPE[:DTYPE]",
    multiple=True,
    help="An example of an input's shape. May be repeated.  [default: the first usual shape that fits the weights]",
)
@click.option("--epoch", type=click.IntRange(0), metavar="N", help="Of a prefix or a folder.  [default: the last]")
@click.option("--layer", "layers", metavar="NAME", multiple=True, help="End the model here. May be repeated.")
@click.option(
    "--import",
    "modules",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    help=f"A Python file that registers the model's custom operators, and may have {_TRANSLATIONS}.",
)
@overwrite_option
@json_option
@address_option
def export(
    model: str,
    file: Path,
    inputs: Sequence[str],
    epoch: int | None,
    layers: Sequence[str],
    modules: Sequence[str],
    overwrite: bool,
    as_json: bool,
    address: str | None,
) -> None:
    """Write a model's predictions as ONNX, and check them in ONNX Runtime.

    MODEL is the prefix of MXNet's pair of files, a folder with one model, or a model job that has ended.

    \b
    oarlock export 3f2a model.onnx
    oarlock export models/resnet-50 resnet.onnx --input data=1,3,224,224
    """
    from oarlock._model import Model
    from oarlock_mx.base import MXNetError
    from oarlock_mx.symbol.symbol import load_json

    if file.exists() and not overwrite and file.suffix != ".onnx":
        raise CommandError(
            f"{file} is there already, and is not named like an ONNX file. --overwrite replaces it.", Exit.REFUSED
        )
    given = [_parsed(each) for each in inputs]
    translations = {name: each for module in modules for name, each in _imported(module).items()}
    try:
        text, params = _found(model, epoch, address)
        whole = Model(load_json(_without_unknown_losses(text, params)), params)
        chosen = whole.up_to(*layers) if layers else whole
        shapes = {name or chosen._predictor.data_name(): shape for name, shape, _ in given}
        dtypes = {name: dtype for name, (_, _, dtype) in zip(shapes, given) if dtype}
        exported = chosen._export(file, shapes, dtypes, translations)
    except (MXNetError, ValueError, OSError) as error:
        raise CommandError(str(error), Exit.REFUSED) from None
    if as_json:
        json_form.echo(json_form.exported(exported))
        return
    takes, gives = exported.described()
    lines = [f"Wrote {' and '.join(map(str, exported.files))}.", f"  takes  {takes}", f"  gives  {gives}"]
    click.echo(
        _text.safe_passage("\n".join([*lines, f"ONNX Runtime gives the same, to {max(exported.gap, 1e-7):.0e}."]))
    )


def _parsed(text: str) -> tuple[str | None, tuple[int, ...], str | None]:
    if not (match := _INPUT.fullmatch(text.strip())):
        raise click.BadParameter(
            f"{text!r} is not such as data=1,3,224,224 or tokens=1,128:int32.", param_hint="--input"
        )
    return match[1], tuple(map(int, re.findall(r"\d+", match[2]))), match[3]


def _imported(module: str) -> dict[str, Any]:
    from oarlock._installing import install_as_mxnet

    install_as_mxnet()
    sys.path.insert(0, os.path.dirname(os.path.abspath(module)))
    return runpy.run_path(module).get(_TRANSLATIONS, {})


def _found(model: str, epoch: int | None, address: str | None) -> tuple[str, dict[str, Any]]:
    """The symbol, as JSON, and the weights. A path comes before a job of the same name."""
    from oarlock._model import checkpoint_files
    from oarlock_jobs.spec.parameters import read_named_params

    is_path = os.path.exists(model) or os.path.exists(f"{model}-symbol.json")
    if not is_path and re.fullmatch("[0-9a-f]{1,12}", model):
        if epoch is not None:
            raise click.UsageError("--epoch is for files. Download the job to choose among its models.")
        with connected(address) as client:
            return client.job(model)._saved_model()
    symbol_file, params_file = checkpoint_files(Path(model), epoch)
    with params_file.open("rb") as weights:
        return symbol_file.read_text("utf-8-sig"), read_named_params(weights, str(params_file))


def _without_unknown_losses(text: str, weights: Collection[str]) -> str:
    """A custom loss whose code is not here cannot be run, so the model ends at what it is given."""
    from oarlock_engine.formats.symbol_json import bypass_losses
    from oarlock_mx._custom import PROPERTIES

    document, bypassed = bypass_losses(text, weights, PROPERTIES)
    for op_type, layer in bypassed:
        note = f"The code of the loss {op_type!r} is not here, so the model ends at {layer}, before any softmax in it."
        click.echo(_text.safe_line(f"{note} --import names that code."), err=True)
    return json.dumps(document)
