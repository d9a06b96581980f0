"""Checking a job in the front end, which must never run any of the job's code."""

import zipfile
from pathlib import Path, PurePosixPath

from oarlock_engine.formats.symbol_json import outline
from oarlock_engine.support.errors import EngineError
from oarlock_jobs.shipping.archive import is_link
from oarlock_jobs.spec.job_spec import CODE_FILE, OBJECTS_FILE, SYMBOL_FILE, JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.script_spec import ScriptSpec
from oarlock_mx import initializer, metric

_BYTES_PER_NODE = 500
"""Several times what a node takes in a symbol file. It bounds what is parsed to count them."""


class OverLimitError(ValueError):
    """The job or the queue is past a limit that the server's flags set."""


def check_job(spec: JobSpec | ScriptSpec, folder: Path, limits: Limits) -> None:
    """Raise ValueError if the job is wrong. With user code in it, only the built-in parts can be checked here; the
    client, which has that code, checks the whole.
    """
    if isinstance(spec, ScriptSpec):
        if spec.script not in _check_archive(folder, limits) and not spec.is_module:
            raise ValueError(f"The script {spec.script!r} is not in the job's directory.")
        return
    if (folder / CODE_FILE).exists():
        _check_archive(folder, limits)
    if not (folder / SYMBOL_FILE).exists():
        raise ValueError(f"The job has no {SYMBOL_FILE}.")
    try:
        has_operators = "Custom" in _check_graph(folder / SYMBOL_FILE, limits)
        if not has_operators and not spec.object_keys():
            spec.build(folder, {}).check()
            return
        if not (folder / OBJECTS_FILE).exists():
            raise ValueError(f"The job uses Python code, but has no {OBJECTS_FILE}.")
        if not spec.optimizer.key and not (spec.lr_scheduler and spec.lr_scheduler.key):
            spec.build_optimizer({})
        for part, create in [(spec.initializer, initializer.create), *((each, metric.create) for each in spec.metrics)]:
            if not part.key:
                part.build(create, {})
        for data in (spec.train, spec.validation):
            if data and not data.key:
                data.build(folder, {})
    except (EngineError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
        raise ValueError(str(error).replace(f"{folder}/", "")) from None


def metric_names(spec: JobSpec) -> list[str] | None:
    """Those of a checked job's figures, unless only its own code knows some."""
    if any(part.key for part in spec.metrics):
        return None
    return [str(name) for part in spec.metrics for name, _ in part.build(metric.create, {}).get_name_value()]


def _check_graph(path: Path, limits: Limits) -> set[str]:
    """The names of its operators."""
    allowed = f"the server's --max-nodes allows {limits.graph_nodes}"
    if (size := path.stat().st_size) > max(limits.graph_nodes * _BYTES_PER_NODE, 2**20):
        raise OverLimitError(f"{SYMBOL_FILE} has {size} bytes, and {allowed} nodes of {_BYTES_PER_NODE} bytes.")
    graph = outline(path.read_bytes(), SYMBOL_FILE)
    if graph.nodes > limits.graph_nodes:
        raise OverLimitError(f"The graph has {graph.nodes} nodes and declared outputs, and {allowed}.")
    if graph.nesting > limits.graph_nesting:
        raise OverLimitError(
            f"The graph nests {graph.nesting} deep, and the server's --max-nesting allows {limits.graph_nesting}."
        )
    return graph.operators


def _check_archive(folder: Path, limits: Limits) -> set[str]:
    """The names in it."""
    try:
        with zipfile.ZipFile(folder / CODE_FILE) as archive:
            members = archive.infolist()
    except (OSError, zipfile.BadZipFile, NotImplementedError):
        raise ValueError(f"The job's directory, {CODE_FILE}, is missing or damaged.") from None
    links = {PurePosixPath(member.filename) for member in members if is_link(member)}
    for member in members:
        path = PurePosixPath(member.filename)
        if path.is_absolute() or ".." in path.parts or links.intersection(path.parents):
            raise ValueError(f"{CODE_FILE} has {member.filename[:200]!r}, which lies outside the job's directory.")
    if (size := sum(member.file_size for member in members)) > limits.upload_bytes:
        raise OverLimitError(
            f"{CODE_FILE} unpacks to {size} bytes, and the server's --max-upload allows {limits.upload_bytes}."
        )
    return {member.filename for member in members}
