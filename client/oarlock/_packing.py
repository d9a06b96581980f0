"""Turning a checked recipe into a request and its files."""

import contextlib
import io
import numbers
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock import _code_archive, _installing
from oarlock_engine.formats.params import write_params
from oarlock_jobs.shipping import pickling
from oarlock_jobs.spec import arguments, job_spec
from oarlock_jobs.spec.data import ArraySource, JobData
from oarlock_jobs.spec.described import describe
from oarlock_jobs.spec.environment import JobEnvironment, local_paths
from oarlock_jobs.spec.recipe import Recipe, require_count
from oarlock_proto.v1 import training_pb2 as pb

_CHUNK = 2**20


class Upload:
    """Arrays are read a piece at a time as they are sent, so one that is mapped from disk is never loaded whole."""

    def __init__(self, environment: JobEnvironment, cleanup: contextlib.ExitStack) -> None:
        self.request = pb.JobRequest(
            python_version=f"{sys.version_info.major}.{sys.version_info.minor}",
            environment=environment.variables,
            requirements=environment.requirements,
        )
        self.plan: pb.SweepPlan | None = None
        """If it is a sweep's job."""
        self.objects: dict[str, Any] = {}
        self._cleanup = cleanup
        self._contents: list[Callable[[], Iterator[bytes]]] = []

    @property
    def size(self) -> int:
        return sum(file.size for file in self.request.files)

    def add_file(self, name: str, write: Callable[[BinaryIO], object]) -> None:
        file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        write(file)
        self.request.files.add(name=name, size=file.tell())
        file.flush()
        # By position, since an upload that broke off may still be reading when the next begins.
        starts = range(0, file.tell(), _CHUNK)
        self._contents.append(lambda: (os.pread(file.fileno(), _CHUNK, start) for start in starts))

    def add_array(self, name: str, array: np.ndarray) -> None:
        header = io.BytesIO()
        np.lib.format.write_array_header_2_0(
            header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        )
        rows = max(1, _CHUNK // max(array[:1].nbytes, 1))

        def pieces() -> Iterator[bytes]:
            yield header.getvalue()
            for start in range(0, len(array), rows):
                yield array[start : start + rows].tobytes()

        self.request.files.add(name=name, size=header.tell() + array.nbytes)
        self._contents.append(pieces)

    def add_dataset(self, role: str, dataset: JobData) -> pb.Dataset:
        message = pb.Dataset(label_names=dataset.label_names)
        if not isinstance(dataset.source, ArraySource):
            message.object_key = f"{role} source"
            self.objects[message.object_key] = dataset.source
            return message
        for number, (name, array) in enumerate(dataset.source.arrays.items()):
            message.array_files[name] = f"{role}-{number}.npy"
            self.add_array(message.array_files[name], array)
        return message

    def add_component(self, role: str, value: Any, described: tuple[str, dict[str, Any]] | None) -> pb.Component:
        if described is None:
            self.objects[role] = value
            return pb.Component(object_key=role)
        return pb.Component(name=described[0], options={name: option(item) for name, item in described[1].items()})

    def messages(self) -> Iterator[pb.SubmitJobRequest]:
        if self.plan is None:
            yield pb.SubmitJobRequest(job=self.request)
        else:
            yield pb.SubmitJobRequest(sweep=pb.SweepRequest(job=self.request, plan=self.plan))
        for file, pieces in zip(self.request.files, self._contents):
            for piece in pieces():
                for start in range(0, len(piece), _CHUNK):
                    yield pb.SubmitJobRequest(chunk=pb.FileChunk(name=file.name, data=piece[start : start + _CHUNK]))


def option(value: Any) -> pb.Option:
    if isinstance(value, list):
        return pb.Option(items=pb.OptionList(items=map(option, value)))
    if isinstance(value, bool | np.bool_):
        return pb.Option(flag=bool(value))
    if isinstance(value, numbers.Integral):
        return pb.Option(integer=int(value))
    if isinstance(value, numbers.Real):
        return pb.Option(number=float(value))
    return pb.Option(text=value)


def pack(
    recipe: Recipe,
    name: str,
    priority: int,
    code_dir: str | os.PathLike[str] | None,
    environment: JobEnvironment,
    cleanup: contextlib.ExitStack,
) -> Upload:
    require_count("priority", priority, -(2**31))
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}.")
    upload, settings = Upload(environment, cleanup), recipe.settings
    upload.add_file(job_spec.SYMBOL_FILE, lambda file: file.write(recipe.symbol.tojson().encode()))
    params, initializer = arguments.portable_start(recipe)
    if params:
        upload.add_file(job_spec.PARAMS_FILE, lambda file: write_params(file, params))
    model = pb.ModelJob(
        train=upload.add_dataset("train", recipe.train),
        validation=upload.add_dataset("validation", recipe.validation) if recipe.validation else None,
        batch_size=settings.batch_size,
        epochs=settings.epochs,
        seed=settings.seed,
        shuffle=settings.shuffle,
        dtype=settings.dtype,
        kvstore=settings.kvstore,
        deterministic=settings.deterministic,
        checkpoint_every=settings.checkpoint_every,
        profile_steps=settings.profile_steps,
        optimizer=_optimizer(upload, recipe.optimizer),
        initializer=upload.add_component("initializer", initializer, describe(initializer)) if initializer else None,
        metrics=[
            upload.add_component(f"metric {at}", each, describe(each)) for at, each in enumerate(recipe.metrics, 1)
        ],
    )
    upload.request.stop_at_nan = settings.stop_at_nan
    upload.request.MergeFrom(
        pb.JobRequest(name=name, priority=priority, workers=settings.workers, shards=settings.shards, model=model)
    )

    if operators := arguments.custom_operators(recipe.symbol):
        upload.objects["operators"] = operators
    has_users_code = False
    folder = _code_archive.default_folder() if code_dir is None else Path(code_dir)
    if upload.objects:
        pickled, has_users_code = pickling.dump(upload.objects, folder)
        upload.add_file(job_spec.OBJECTS_FILE, lambda file: file.write(_installing.for_workers(pickled)))
    installs_from_folder = not all(map(os.path.isabs, local_paths(environment.requirements)))
    if has_users_code or installs_from_folder or code_dir is not None:
        upload.add_file(
            job_spec.CODE_FILE, lambda file: _code_archive.write_archive(file, folder, code_dir is not None)
        )
    return upload


def pack_script(
    request: pb.JobRequest,
    script: str | os.PathLike[str],
    code_dir: str | os.PathLike[str] | None,
    environment: JobEnvironment,
    cleanup: contextlib.ExitStack,
) -> Upload:
    upload, folder = Upload(environment, cleanup), Path(code_dir or ".").resolve()
    upload.request.MergeFrom(request)
    upload.request.script.script = os.fspath(script)
    if not request.script.is_module:
        path = Path(script).resolve()
        if not path.is_file() or not path.is_relative_to(folder):
            raise ValueError(f"The script must be a file in the job's directory, {folder}, and {script} is not.")
        upload.request.script.script = path.relative_to(folder).as_posix()
    upload.add_file(job_spec.CODE_FILE, lambda file: _code_archive.write_archive(file, folder, chosen_by_user=True))
    return upload


def _optimizer(upload: Upload, optimizer: Any) -> pb.Optimizer:
    described = arguments.describe_optimizer(optimizer)
    message = pb.Optimizer(rule=upload.add_component("optimizer", optimizer, described))
    if described is not None:
        message.lr_mult.update(optimizer._chosen_lr_mult)
        message.wd_mult.update(optimizer._chosen_wd_mult)
        if (schedule := optimizer.lr_scheduler) is not None:
            message.lr_scheduler.CopyFrom(upload.add_component("lr_scheduler", schedule, describe(schedule)))
    return message
