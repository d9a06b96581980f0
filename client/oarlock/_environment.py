"""A job's variables and requirements, as the user gives them; and the variables that a server keeps."""

import fnmatch
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from oarlock_jobs.spec.environment import LONGEST_REQUIREMENTS, JobEnvironment, requirement_lines

Requirements = str | os.PathLike[str] | Sequence[str] | None
"""A pip requirements file, or a list of its lines."""

_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(?!.*://)(.+)")
_DEEPEST_INCLUDE = 10
_SETTINGS = re.compile(
    r"""
    PATH | HOME | USER | LOGNAME | SHELL | LANG | LANGUAGE | TZ | TERM | TMPDIR | TEMP | TMP | HOSTNAME
    | VIRTUAL_ENV | CONDA_PREFIX | PYTHON.*
    | CC | CXX | CPATH | LIBRARY_PATH | GIT_SSL_CAINFO | .*_CA_BUNDLE | (?i:(https?|all|no)_proxy)
    | (LC|LD|XDG|SSL_CERT|GRPC|OARLOCK|MXNET|CUDA|CUDNN|CUBLAS|CUPY|NCCL|NVIDIA|UCX|FI)_.*
    | (NUMBA|NPY|OMP|GOMP|KMP|OPENBLAS|MKL|OPENCV|MALLOC|HF|UV|PIP|PYENV)_.*
    """,
    re.VERBOSE,
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY")
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")


def job_environment(variables: Mapping[str, str] | None, requirements: Requirements) -> JobEnvironment:
    if not isinstance(variables, Mapping | None):
        raise TypeError('env must be a dict of strings, such as {"NAME": "value"}.')
    if isinstance(requirements, str | os.PathLike):
        lines = _read(Path(requirements), _DEEPEST_INCLUDE)
    else:
        lines = list(requirements or ())
    environment = JobEnvironment(dict(variables or {}), "\n".join(lines))
    environment.check()
    return environment


def _read(path: Path, depth: int) -> list[str]:
    """With the files that it includes, which need not be in the job's directory."""
    if not depth:
        raise ValueError(f"The requirements in {path} include themselves.")
    try:
        with path.open("rb") as file:
            data = file.read(LONGEST_REQUIREMENTS + 1)
        if len(data) > LONGEST_REQUIREMENTS:
            raise ValueError(f"it is over {LONGEST_REQUIREMENTS >> 20} MiB")
        # PowerShell's `pip freeze >` writes UTF-16.
        text = data.decode(json.detect_encoding(data))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"{path} cannot be read as a requirements file: {reason}.") from None
    lines = []
    for line in requirement_lines(text):
        lines += _read(path.parent / included[1], depth - 1) if (included := _INCLUDE.fullmatch(line)) else [line]
    return lines


def standing_servers(variables: Mapping[str, str], passed: Sequence[str]) -> dict[str, str]:
    """Jobs inherit these, or could read them. `passed` has names, or patterns, for others that are to stay."""

    def stays(name: str, value: str) -> bool:
        if name.startswith("RAY_") or any(fnmatch.fnmatchcase(name, pattern) for pattern in passed):
            return True
        return bool(_SETTINGS.fullmatch(name)) and not (_SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value))

    return {name: value for name, value in variables.items() if stays(name, value)}
