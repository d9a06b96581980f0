"""Checking a job in the front end, which must never run any of the job's code."""

import zipfile
from pathlib import Path

from oarlock_engine.errors import EngineError
from oarlock_engine.formats.symbol_json import operators_named
from oarlock_mx import initializer, metric
from oarlock_mx._jobs.recipe import Settings
from oarlock_mx._jobs.spec import CODE_FILE, OBJECTS_FILE, SYMBOL_FILE, Component, DataSpec, JobSpec
from oarlock_workers.script_order import ScriptSpec

__all__ = ["OBJECTS_FILE", "Component", "DataSpec", "JobSpec", "ScriptSpec", "Settings", "check_job"]


def check_job(spec: JobSpec | ScriptSpec, folder: Path) -> None:
    """Raise ValueError if the job is wrong. With user code in it, only the built-in parts can be checked here; the
    client, which has that code, checks the whole.
    """
    if isinstance(spec, ScriptSpec):
        _check_script(spec, folder)
        return
    if not (folder / SYMBOL_FILE).exists():
        raise ValueError(f"The job has no {SYMBOL_FILE}.")
    try:
        has_operators = "Custom" in operators_named((folder / SYMBOL_FILE).read_bytes(), SYMBOL_FILE)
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


def _check_script(spec: ScriptSpec, folder: Path) -> None:
    try:
        with zipfile.ZipFile(folder / CODE_FILE) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        raise ValueError(f"A script job needs its directory as {CODE_FILE}, which is missing or damaged.") from None
    if not spec.is_module and spec.script not in names:
        raise ValueError(f"The script {spec.script!r} is not in the job's directory.")
