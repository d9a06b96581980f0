"""Vocabularies with a vector for each token, read from text files. Nothing is downloaded."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_mx import ndarray as nd
from oarlock_mx._registry import Registry
from oarlock_mx._shape_mode import of_current_kind
from oarlock_mx.base import MXNetError, RefusedValueError, data_dir
from oarlock_mx.contrib.text import _published
from oarlock_mx.contrib.text.vocab import UNKNOWN_IDX, Vocabulary
from oarlock_mx.gluon.utils import check_sha1
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = [
    "CompositeEmbedding",
    "CustomEmbedding",
    "FastText",
    "GloVe",
    "create",
    "get_pretrained_file_names",
    "register",
]

Filler = Callable[..., NDArray]


class _TokenEmbedding(Vocabulary):
    """Programs' own embeddings derive from it and call its private methods, so those have MXNet's names."""

    pretrained_file_name_sha1: ClassVar[Mapping[str, str | None]] = {}
    """The published files. One whose SHA-1 is None is not checked."""
    _idx_to_vec: Any = None
    _vec_len = 0

    @property
    def vec_len(self) -> int:
        return self._vec_len

    @property
    def idx_to_vec(self) -> Any:
        return self._idx_to_vec

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> NDArray:
        """The vector of one token, or a row for each in a list. `lower_case_backup` retries in lower case."""
        if not isinstance(tokens, list):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self.token_to_idx else token.lower() for token in tokens]
        return nd.take(self._idx_to_vec, nd.array(self.to_indices(tokens), self._idx_to_vec.context, "int64"))

    def update_token_vectors(self, tokens: Any, new_vectors: NDArray) -> None:
        listed = tokens if isinstance(tokens, list) else [tokens]
        wanted = (len(listed), self.vec_len)
        if not isinstance(new_vectors, NDArray) or wanted not in (new_vectors.shape, (1, *new_vectors.shape)):
            raise RefusedValueError(f"new_vectors must be an NDArray of {wanted}, not {np.shape(new_vectors)}.")
        for token in listed:
            if token not in self.token_to_idx:
                raise ValueError(
                    f"{token!r} is unknown. To set the vector of such tokens, name {self.unknown_token!r}."
                )
        self._idx_to_vec[self.to_indices(listed)] = new_vectors.reshape(wanted)

    @classmethod
    def _check_pretrained_file_names(cls, pretrained_file_name: str) -> None:
        if pretrained_file_name not in cls.pretrained_file_name_sha1:
            raise KeyError(f"{cls.__name__} has no file {pretrained_file_name!r}; see get_pretrained_file_names().")

    @classmethod
    def _get_pretrained_file(cls, embedding_root: PathName | None, pretrained_file_name: str) -> str:
        root = Path(embedding_root or Path(data_dir(), "embeddings")).expanduser()
        path = root / cls.__name__.lower() / pretrained_file_name
        if not path.is_file():
            raise MXNetError(
                f"{path} is missing, and Oarlock does not download it. Put it there, or pass embedding_root."
            )
        if (digest := cls.pretrained_file_name_sha1[pretrained_file_name]) and not check_sha1(path, digest):
            raise MXNetError(f"{path} is damaged or holds other vectors: its SHA-1 is not {digest}.")
        return str(path)

    def _load_embedding(
        self, pretrained_file_path: PathName, elem_delim: str, init_unknown_vec: Filler, encoding: str = "utf8"
    ) -> None:
        """Adds the file's tokens. Those that it had already and the file lacks get the unknown token's vector."""
        vectors = _read_vectors(Path(pretrained_file_path).expanduser(), elem_delim, encoding)
        self._vec_len = len(next(iter(vectors.values())))
        for token in vectors:
            if self._token_to_idx.setdefault(token, len(self)) == len(self):
                self._idx_to_token.append(token)
        unknown = vectors.get(self._idx_to_token[UNKNOWN_IDX])
        if unknown is None:
            unknown = init_unknown_vec(shape=self._vec_len).asnumpy()
        table = np.stack([vectors.get(token, unknown) for token in self._idx_to_token])
        self._idx_to_vec = of_current_kind(nd.array(table))

    def _take_vectors(self, vocabulary: Vocabulary, embeddings: Sequence["_TokenEmbedding"]) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise RefusedValueError(f"vocabulary must be a Vocabulary, not {type(vocabulary).__name__}.")
        known = vocabulary.idx_to_token[1:]
        parts = [embedding.get_vecs_by_tokens([embedding.unknown_token, *known]) for embedding in embeddings]
        self._idx_to_vec = nd.concat(*parts, dim=1)
        self._vec_len = self._idx_to_vec.shape[1]
        self._idx_to_token, self._token_to_idx = list(vocabulary.idx_to_token), dict(vocabulary.token_to_idx)
        self._unknown_token = vocabulary.unknown_token
        self._reserved_tokens = None if vocabulary.reserved_tokens is None else list(vocabulary.reserved_tokens)

    def _build_embedding_for_vocabulary(self, vocabulary: Vocabulary | None) -> None:
        if vocabulary is not None:
            self._take_vectors(vocabulary, [self])


def _read_vectors(path: Path, delimiter: str, encoding: str) -> dict[Any, np.ndarray]:
    if not path.is_file():
        raise ValueError(f"There is no file of vectors at {path}.")
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with path.open(encoding=encoding) as lines:
        for number, line in enumerate(lines, 1):
            token, *values = line.rstrip().split(delimiter)
            if len(values) == 1 and not width:
                # fastText starts with the count of tokens and their width.
                continue
            if not values or len(values) != (width := width or len(values)):
                wanted = f"a token and {width or 'its'} numbers, separated by {delimiter!r}"
                raise RefusedValueError(f"Line {number} of {path} must have {wanted}, but has {len(values)} numbers.")
            if token in vectors:
                warnings.warn(f"Line {number} of {path} repeats {token!r}, and is skipped.", stacklevel=4)
            else:
                vectors[token] = np.array(values, np.float32)
    if not vectors:
        raise ValueError(f"{path} has no vectors of two or more numbers.")
    return vectors


_registry = Registry("token embedding", _TokenEmbedding)


def register(embedding_cls: Any) -> Any:
    """A class decorator that lets `create` find an embedding by its name."""
    return _registry.register(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    return _registry.create(embedding_name, **kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """The files of one registered embedding; or with no name, a dict with those of each."""
    files = {name: list(cls.pretrained_file_name_sha1) for name, cls in _registry.classes.items()}
    if embedding_name is not None and embedding_name not in files:
        raise KeyError(f"There is no embedding called {embedding_name!r}; use one of {', '.join(files)}.")
    return files if embedding_name is None else files[embedding_name]


class _PublishedEmbedding(_TokenEmbedding):
    _default_file: str

    def __init__(
        self,
        pretrained_file_name: str | None = None,
        embedding_root: PathName | None = None,
        init_unknown_vec: Filler = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        name = pretrained_file_name or self._default_file
        self._check_pretrained_file_names(name)
        super().__init__(**kwargs)
        self._load_embedding(self._get_pretrained_file(embedding_root, name), " ", init_unknown_vec)
        self._build_embedding_for_vocabulary(vocabulary)


@register
class GloVe(_PublishedEmbedding):
    """From the folder `glove` in `embedding_root`, which is by default `embeddings` in $MXNET_HOME or ~/.mxnet."""

    pretrained_file_name_sha1 = dict.fromkeys(_published.GLOVE)
    _default_file = "glove.840B.300d.txt"


@register
class FastText(_PublishedEmbedding):
    """From the folder `fasttext` in `embedding_root`."""

    pretrained_file_name_sha1 = dict.fromkeys(_published.FASTTEXT)
    _default_file = "wiki.simple.vec"


class CustomEmbedding(_TokenEmbedding):
    """From a file with a token and its numbers on each line. With a `vocabulary`, it has just that one's tokens."""

    def __init__(
        self,
        pretrained_file_path: PathName,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Filler = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_embedding(pretrained_file_path, elem_delim, init_unknown_vec, encoding)
        self._build_embedding_for_vocabulary(vocabulary)


class CompositeEmbedding(_TokenEmbedding):
    """For each token of `vocabulary`, its vectors in one or more embeddings, side by side."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        embeddings = token_embeddings if isinstance(token_embeddings, list) else [token_embeddings]
        if not all(isinstance(embedding, _TokenEmbedding) for embedding in embeddings):
            raise RefusedValueError(
                f"token_embeddings must be an embedding or a list of them, not {token_embeddings!r}."
            )
        self._take_vectors(vocabulary, embeddings)
