"""Block: a tree of layers, with their names, parameters and hooks."""

import contextlib
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

from oarlock_mx import name as names
from oarlock_mx import ndarray
from oarlock_mx._scope import ScopeStack
from oarlock_mx.gluon._model_files import load_model, save_model
from oarlock_mx.gluon._parameter import Contexts, Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict, Path, load_into, read_named, without_kinds
from oarlock_mx.gluon._summary import summarize
from oarlock_mx.gluon.utils import HookHandle
from oarlock_mx.ndarray.ndarray import NDArray

_parents: "ScopeStack[Block | None]" = ScopeStack("block_scope", None)


def _blocks_in(value: Any, depth: int = 4) -> Iterator["Block"]:
    """The depth is bounded, since a container may hold itself."""
    if isinstance(value, Block):
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(item, depth - 1)


def _fit(naming: Mapping[str, Parameter], saved: Mapping[str, NDArray]) -> tuple[int, int]:
    """How many of the saved names it has, and how many of those have the right shape."""
    known = [name for name in saved if name in naming]
    return len(known), sum(naming[name]._takes_shape(saved[name].shape) for name in known)


def _automatic_name(parent: "Block | None", hint: str) -> str:
    if parent is None:
        return names._managers.current.get(None, hint)
    count = parent._name_counts[hint] = parent._name_counts.get(hint, -1) + 1
    return f"{hint}{count}"


class _BlockScope:
    """Inside it, new blocks are named as children of `block`."""

    def __init__(self, block: "Block") -> None:
        self._block = block

    @staticmethod
    def create(prefix: str | None, params: ParameterDict | None, hint: str) -> tuple[str, ParameterDict]:
        """The whole prefix and the parameters of a block that is made now."""
        parent = _parents.current
        if prefix is None:
            prefix = _automatic_name(parent, hint) + "_"
        whole = prefix if parent is None else parent.prefix + prefix
        if params is not None:
            return whole, ParameterDict(params.prefix, params)
        if parent is None:
            return whole, ParameterDict(prefix)
        return whole, ParameterDict(parent.params.prefix + prefix, parent.params._shared)

    def __enter__(self) -> None:
        if not self._block._empty_prefix:
            _parents.push(self._block)
            names._managers.push(names.Prefix(self._block.prefix))

    def __exit__(self, *exception: object) -> None:
        if not self._block._empty_prefix:
            names._managers.pop()
            _parents.pop()


class Block:
    """Subclasses define `forward`. Blocks and parameters that are assigned to attributes belong to it.

    With `params`, it uses that dict's parameters instead of making its own.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._opens_scope = prefix != ""
        self._prefix, self._params = _BlockScope.create(prefix, params, self._alias() if prefix is None else "")
        self._name_counts: dict[str, int] = {}
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_pre_hooks: dict[HookHandle, Callable[..., Any]] = {}
        self._forward_hooks: dict[HookHandle, Callable[..., Any]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def _empty_prefix(self) -> bool:
        return not self._opens_scope

    def __setattr__(self, name: str, value: Any) -> None:
        before = vars(self).get(name)
        for kind in (Block, Parameter):
            if isinstance(before, kind) and not isinstance(value, kind):
                raise TypeError(f"{name!r} is a {kind.__name__}, so it cannot become a {type(value).__name__}.")
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise RuntimeError(f"{type(self).__name__} must call super().__init__() before it sets {name!r}.")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            if isinstance(before, Parameter) and before is not value:
                self._params._replace(before, value)
            self._reg_params[name] = value
            self._changed()
        super().__setattr__(name, value)

    def _changed(self) -> None:
        """Its children, parameters or dtypes are no longer what they were."""

    def _clear_cached_op(self) -> None:
        """MXNet's name, by which toolkits drop a block's traces after changing its settings."""
        self._changed()

    def __repr__(self) -> str:
        lines = [f"  ({key}): " + repr(child).replace("\n", "\n  ") for key, child in self._children.items()]
        return f"{type(self).__name__}(\n" + "\n".join(lines) + "\n)"

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without its children's."""
        return self._params

    def name_scope(self) -> _BlockScope:
        """Blocks and symbols made inside it get this block's prefix."""
        return _BlockScope(self)

    def _blocks(self, path: str = "") -> Iterator[tuple[str, "Block"]]:
        yield path, self
        for key, child in self._children.items():
            yield from child._blocks(f"{path}{key}.")

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its parameters and its children's; with `select`, those whose names start with a match of that pattern."""
        collected = ParameterDict(self._params.prefix)
        self._warn_of_unregistered()
        collected.update({name: value for name, value in self.params.items() if re.match(select or "", name)})
        for child in self._children.values():
            collected.update(child.collect_params(select=select))
        return collected

    def _warn_of_unregistered(self) -> None:
        """A layer in a plain list would run, but never be trained or saved."""
        known = {id(block) for _, block in self._blocks()}
        for key, value in vars(self).items():
            if any(id(item) not in known for item in _blocks_in(value)):
                warnings.warn(
                    f"{type(self).__name__}.{key} holds blocks whose parameters are not collected. "
                    "Keep them in a Sequential, or pass each to register_child.",
                    stacklevel=3,
                )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By the attributes that lead to them, as in "features.0.weight". Subclasses override it to rename them."""
        path = f"{prefix}." if prefix else ""
        found = {path + key: value for key, value in self._reg_params.items()}
        for key, child in self._children.items():
            found.update(child._collect_params_with_prefix(path + key))
        return found

    def _plain_paths(self, path: str, saved: Collection[str]) -> dict[str, Parameter]:
        """Its own parameters, under the names that they have in a file that Oarlock 0.1.0 wrote."""
        return {path + key: value for key, value in self._reg_params.items()}

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """The names in the file follow the model's structure, so they do not depend on prefixes.

        With `deduplicate`, a tied weight is saved under the block that made it, which then loads without the others.
        """
        parameters = self._collect_params_with_prefix()
        if deduplicate:
            borrowed = {
                path + key
                for path, block in self._blocks()
                for key, value in block._reg_params.items()
                if not block.params._made(value)
            }
            chosen: dict[Parameter, str] = {}
            for path in sorted(parameters, key=borrowed.__contains__):
                chosen.setdefault(parameters[path], path)
            parameters = {path: value for path, value in parameters.items() if chosen[value] == path}
        ndarray.save(filename, {path: value._reduce() for path, value in parameters.items()})

    def load_parameters(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read what `save_parameters`, `save_params`, `collect_params().save` or `export` wrote."""
        saved = without_kinds(read_named(filename))
        # One naming serves the whole file, since two may give the same name to different parameters.
        parameters = max(self._namings(saved), key=lambda naming: _fit(naming, saved))
        load_into(parameters, saved, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def _namings(self, saved: Collection[str]) -> Iterator[Mapping[str, Parameter]]:
        """The ways in which a file may name its parameters, with the likeliest first."""
        yield self._collect_params_with_prefix()
        yield {name: value for path, block in self._blocks() for name, value in block._plain_paths(path, saved).items()}
        # Blocks that were given one prefix have parameters of one name, which only their paths tell apart.
        with contextlib.suppress(ValueError):
            by_name = self.collect_params()
            yield by_name
            if all(name.startswith(self.prefix) for name in by_name):
                yield {name.removeprefix(self.prefix): value for name, value in by_name.items()}

    def save_params(self, filename: Path) -> None:
        """The older format, which names parameters without this block's prefix."""
        self.collect_params().save(filename, strip_prefix=self.prefix)

    load_params = load_parameters

    def save(self, prefix: str) -> None:
        """Write `prefix-model.params`, and `prefix-model.json` with the tree of blocks and which are hybridized."""
        save_model(self, prefix)

    def load(self, prefix: str) -> None:
        """Restore what `save` wrote, into a model that was built in the same way."""
        load_model(self, prefix)

    def register_child(self, block: "Block", name: str | None = None) -> None:
        if not isinstance(block, Block):
            raise TypeError(f"A child of {self.name!r} must be a Block, not {block!r}.")
        self._children[str(len(self._children)) if name is None else name] = block
        self._changed()

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """`hook(block, inputs)` is called before each forward."""
        return HookHandle().attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """`hook(block, inputs, outputs)` is called after each forward."""
        return HookHandle().attach(self._forward_hooks, hook)

    def apply(self, fn: Callable[["Block"], Any]) -> Self:
        """Call `fn` on every block of the tree, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize the HybridBlocks in it."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)
        self._changed()

    def __call__(self, *args: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, args)
        outputs = self.forward(*args)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, outputs)
        return outputs

    def forward(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def summary(self, *inputs: Any) -> None:
        """Run a forward, and print each layer's output shape and number of parameters."""
        print(summarize(self, inputs))

    def register_op_hook(self, callback: Any, monitor_all: bool = False) -> None:
        """Have hybridized blocks call `callback(name, operator, array)` on each output, and each input if asked."""
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)
