"""`mx.gluon.utils`: spreading a batch over contexts, clipping gradients, and fetching files."""

import hashlib
import itertools
import math
import os
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from oarlock_engine.ir.arrays import widened
from oarlock_engine.support.atomic import replacing
from oarlock_mx import _tape
from oarlock_mx._calling import missing_attribute
from oarlock_mx._shape_mode import of_current_kind
from oarlock_mx.context import Context, cpu
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["HookHandle", "check_sha1", "clip_global_norm", "download", "split_and_load", "split_data"]

_SILENCE_SECONDS = 30.0
_DOWNLOAD_SECONDS = 3600.0


def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """Without `even_split`, the first slices are one longer than the last."""
    return [part.copy() for part in _slices(data, num_slice, batch_axis, even_split)]


def _slices(data: NDArray, num_slice: int, batch_axis: int, even_split: bool) -> list[NDArray]:
    if num_slice < 1:
        raise ValueError(f"num_slice must be at least 1, not {num_slice}.")
    length, longer = divmod(data.shape[batch_axis], num_slice)
    if even_split and longer:
        raise ValueError(
            f"Axis {batch_axis} of shape {data.shape} does not split evenly in {num_slice}. Pass even_split=False."
        )
    edges = [index * length + min(index, longer) for index in range(num_slice + 1)]
    before = (slice(None),) * (batch_axis % data.ndim)
    return [data[(*before, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """A slice of `data` on each context."""
    if not isinstance(data, NDArray):
        data = of_current_kind(array(data, ctx_list[0] if len(ctx_list) == 1 else cpu()))
    if len(ctx_list) == 1:
        return [data.as_in_context(ctx_list[0])]
    return [part.copyto(ctx) for part, ctx in zip(_slices(data, len(ctx_list), batch_axis, even_split), ctx_list)]


def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place so that their joint 2-norm is at most `max_norm`, and return what it was.

    That is a number; or without `check_isfinite` an NDArray, so that a GPU is not waited for.
    """
    if not arrays:
        raise ValueError("clip_global_norm needs at least one array.")
    with _tape.modes(records=False):
        squares = (part.astype(widened(part._stored.dtype), copy=False).square().sum() for part in arrays)
        first, *others = (square.astype(np.float32).as_in_context(arrays[0].context) for square in squares)
        norm = sum(others, first).sqrt()
        scale = (max_norm / (norm + 1e-8)).clip(0, 1)
        for part in arrays:
            part *= scale.as_in_context(part.context).astype(part.dtype)
    if not check_isfinite:
        return norm
    if not math.isfinite(value := norm.asscalar()):
        warnings.warn(f"The norm is {value}, so the clipped arrays mean nothing.", stacklevel=2)
    return value


def check_sha1(filename: str | os.PathLike[str], sha1_hash: str) -> bool:
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def download(
    url: str,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch `url` to a file or into a folder, unless the file is there and matches. Returns the file's path."""
    import http.client
    import urllib.error
    import urllib.parse

    address = urllib.parse.urlsplit(url)
    target = os.path.expanduser(path or "")
    if not target or os.path.isdir(target):
        if not (name := address.path.rpartition("/")[2]):
            raise ValueError(f"{url} does not end in a file's name, so give one as path.")
        target = os.path.join(target, name)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target
    if address.scheme not in ("http", "https"):
        raise ValueError(f"Only http and https addresses can be downloaded, and not {url}.")
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _DOWNLOAD_SECONDS
    for attempt in itertools.count():
        try:
            _fetch(url, target, sha1_hash, verify_ssl, deadline)
            break
        except (OSError, http.client.HTTPException) as error:
            refused = False
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                refused = error.code < 500
            if refused or attempt >= retries or time.monotonic() > deadline:
                raise OSError(f"{url} could not be downloaded: {error}. Put the file at {target} yourself.") from error
    return target


def _fetch(url: str, target: str, sha1_hash: str | None, verify_ssl: bool, deadline: float) -> None:
    import ssl
    import urllib.request

    context = None
    if not verify_ssl:
        warnings.warn(f"The certificate of {url} is not being checked.", stacklevel=3)
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    digest = hashlib.sha1()
    with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS, context=context) as response, replacing(target) as file:
        while chunk := response.read1(2**20):
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took over {_DOWNLOAD_SECONDS:g} s")
            digest.update(chunk)
            file.write(chunk)
        if response.length:
            raise OSError(f"the last {response.length} bytes did not come")
        if sha1_hash and digest.hexdigest() != sha1_hash.lower():
            raise OSError(f"its SHA-1 is {digest.hexdigest()}, and not {sha1_hash}")


def _get_repo_url() -> str:
    default = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
    return os.environ.get("MXNET_GLUON_REPO", default).removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


replace_file = os.replace


class HookHandle:
    """`detach`, or the end of a `with` block, removes the hook."""

    def __init__(self) -> None:
        self._hooks: dict[Any, Callable[..., Any]] = {}

    def attach(self, hooks_dict: dict[Any, Callable[..., Any]], hook: Callable[..., Any]) -> Self:
        self._hooks = hooks_dict
        hooks_dict[self] = hook
        return self

    def detach(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


__getattr__ = missing_attribute(__name__)
