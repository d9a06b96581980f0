"""Symbol: some outputs of a graph."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from oarlock_engine.formats.symbol_json import graph_from_json, graph_to_json
from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, FLOAT32, as_dtype
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.graph import ANNOTATION_NAMES, Entry, Graph, Node, annotation_key, blaming, implicit_variable
from oarlock_engine.ir.inference import infer_dtypes, infer_shapes
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.operators.nn.losses import LabelledLoss
from oarlock_engine.runtime.sparse import STYPES
from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import refusal
from oarlock_mx import executor
from oarlock_mx._calling import package_attribute, split_arguments
from oarlock_mx._operand import Operand, is_number
from oarlock_mx._shape_mode import is_np_shape, shape_is_known
from oarlock_mx._storage import STORAGE_KEY, checked_stype
from oarlock_mx.attribute import _scopes
from oarlock_mx.base import MXNetError, NotImplementedForSymbol
from oarlock_mx.context import Context, current_context
from oarlock_mx.name import _managers
from oarlock_mx.symbol._indexing import selection, stands_for_array

__all__ = ["Group", "Symbol", "Variable", "load", "load_json", "var"]

Inferred = tuple[Any, Any, Any]
"""A list each for the arguments, the outputs and the auxiliary states; or three Nones."""


class Symbol(Operand):
    """Made by `mx.sym.Variable`, the operators, `Group` and `load`."""

    _broadcasts = False
    _kind: ClassVar[type["Symbol"]]
    """The class of what is computed from it: this one, or `mx.sym.np`'s."""
    _is_numpy: ClassVar[bool] = False

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @property
    def name(self) -> str | None:
        node = self._only_node()
        return node.name if node else None

    def list_arguments(self) -> list[str]:
        return list(self._graph.argument_names)

    def list_auxiliary_states(self) -> list[str]:
        return list(self._graph.aux_names)

    def list_inputs(self) -> list[str]:
        return list(self._graph.variables)

    def list_outputs(self) -> list[str]:
        return list(self._graph.output_names)

    def get_internals(self) -> "Symbol":
        return Symbol(Graph(entry for node in self._graph.nodes for entry in node.visible_entries()))

    def get_children(self) -> "Symbol | None":
        heads = dict.fromkeys(entry.node for entry in self._graph.outputs)
        children = [entry for node in heads for entry in node.inputs]
        return Symbol(Graph(children)) if children else None

    def attr(self, key: str) -> str | None:
        node = self._only_node()
        if node is None:
            return None
        built_in = {"name": node.name, "op_name": node.op.name if node.op else "null"}
        return (_visible_attributes(node) | built_in).get(key)

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:
            raise ValueError("list_attr is for one node. Use attr_dict for all of them.")
        return _visible_attributes(self._graph.outputs[0].node)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: _visible_attributes(node) for node in self._graph.nodes if node.attributes}

    def _set_attr(self, **attributes: str) -> None:
        node = self._only_node()
        if node is None:
            raise MXNetError("Attributes cannot be set on a group of symbols.")
        for key, value in attributes.items():
            if node.op and not annotation_key(key):
                raise MXNetError(f"{node}: only annotations can be set later, such as lr_mult or __{key}__, not {key}.")
            node.attributes[annotation_key(key) or key] = attribute_text(value)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """Shapes from those of some arguments, given in order or by name. Three Nones if they are not enough."""
        inferred = self.infer_shape_partial(*args, **kwargs)
        if all(shape_is_known(shape) for group in inferred for shape in group):
            return inferred
        unknown = [name for name, shape in zip(self.list_arguments(), inferred[0]) if not shape_is_known(shape)]
        warnings.warn(f"The shapes given do not decide those of {', '.join(unknown[:10])}.", stacklevel=2)
        return None, None, None

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_shape`, with () for each shape that is unknown, or None under `np_shape`."""
        found = infer_shapes(self._graph, legacy_shapes.read_all(self._by_name(args, kwargs), is_np_shape()))
        if is_np_shape():
            return self._by_role(found, None)
        return self._by_role({entry: legacy_shapes.written(shape) for entry, shape in found.items()}, ())

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        inferred = self.infer_type_partial(*args, **kwargs)
        if all(dtype is not None for dtype in inferred[0][:1]):
            known = {name: dtype for name, dtype in zip(self.list_arguments(), inferred[0]) if dtype is not None}
            found = infer_dtypes(self._graph, known, as_dtype("float32"))
            return self._by_role({entry: dtype.type for entry, dtype in found.items()}, None)
        warnings.warn(f"The dtypes given do not decide that of {self.list_arguments()[0]}.", stacklevel=2)
        return None, None, None

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        given = self._by_name(args, kwargs)
        found = infer_dtypes(self._graph, given)
        # A label may have any dtype, and is bound as float32 unless it is given another.
        losses = (node.inputs for node in self._graph.nodes if isinstance(node.op, LabelledLoss))
        if labels := [
            label.name
            for data, label in losses
            if data in found and not (label.node.op or self._graph.canonical(label) in found)
        ]:
            found = infer_dtypes(self._graph, given | dict.fromkeys(labels, FLOAT32))
        return self._by_role({entry: dtype.type for entry, dtype in found.items()}, None)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: "executor.Executor | None" = None,
        shared_buffer: Any = None,
        **shapes: Any,
    ) -> "executor.Executor":
        """An executor with zeroed arrays for everything, from the shapes of the inputs. `shared_buffer` is a hint."""
        stypes = {name: checked_stype(stype) for name, stype in (stype_dict or {}).items()}
        sharing = shared_exec, shared_arg_names or ()
        variables = self._graph.variables
        found = infer_dtypes(self._graph, {name: each for name, each in (type_dict or {}).items() if name in variables})
        dtypes = {name: found[Entry(node)] for name, node in variables.items() if Entry(node) in found}
        return executor.allocate(self._graph, ctx, grad_req, dtypes, shapes, *sharing, group2ctx, stypes)

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: "executor.Executor | None" = None,
    ) -> "executor.Executor":
        """An executor over the given arrays: lists in the order of `list_arguments`, or dicts by name."""
        return executor.Executor(self._graph, ctx, args, args_grad, grad_req, aux_states, shared_exec, group2ctx)

    def eval(self, ctx: Context | None = None, **arrays: Any) -> list[Any]:
        return self.bind(ctx or current_context(), arrays).forward()

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The text of a symbol file. Mixed precision is applied at bind, so there are never casts of it to remove."""
        return graph_to_json(self._graph, is_np_shape())

    def get_backend_symbol(self, backend: str) -> "Symbol":
        """A copy: operators are fused at bind, for whichever device that is on."""
        return self()

    def _gen_atomic_symbol(self) -> "Symbol":
        """Its last operator alone, on new variables, to be called on other symbols."""
        node = self._only_node()
        if node is None or node.op is None:
            raise MXNetError(f"{self} is not the output of one operator.")
        inputs = tuple(implicit_variable(node.name, node.op, name, {}) for name in node.op.input_names())
        return Symbol(Graph(Node(node.name, node.op, inputs, dict(node.attributes)).visible_entries()))

    def as_nd_ndarray(self) -> "Symbol":
        return self if self._kind is Symbol else Symbol(self._graph)

    def as_np_ndarray(self) -> Any:
        # That module needs this one.
        from oarlock_mx.numpy._symbol import _Symbol

        return self if self._kind is _Symbol else _Symbol(self._graph)

    def debug_str(self) -> str:
        """A line for each node, for people to read."""
        return "\n".join(
            f"{node!r}({', '.join(entry.name for entry in node.inputs)}) {node.attributes or ''}".rstrip()
            for node in self._graph.nodes
        )

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        with replacing(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

    def reshape(self, *args: Any, **kwargs: Any) -> "Symbol":
        """The shape is a tuple or, as for an NDArray, separate numbers."""
        if len(args) > 1 and all(is_number(length) and not isinstance(length, bool) for length in args):
            args = (args,)
        return compose("reshape", [self, *args], kwargs)

    @property
    def T(self) -> "Symbol":
        return self.transpose()

    # `inplace` and `copy` are about an NDArray's memory, and change no value.
    def flatten(self, inplace: bool = False, **kwargs: Any) -> "Symbol":
        return compose("flatten", [self], kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> "Symbol":
        return compose("expand_dims", [self], {"axis": axis, **kwargs})

    def squeeze(self, axis: Any = None, inplace: bool = False, **kwargs: Any) -> "Symbol":
        return compose("squeeze", [self], kwargs if axis is None else {"axis": axis, **kwargs})

    def split_v2(self, *args: Any, **kwargs: Any) -> "Symbol":
        # That module needs this one.
        from oarlock_mx.symbol._partitioning import split_v2

        return split_v2(self, *args, **kwargs)

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        return compose("cast", [self], {"dtype": dtype})

    def __call__(self, *args: "Symbol", name: str | None = None, **kwargs: "Symbol") -> "Symbol":
        """A copy with variables, in the order of the arguments or by name, replaced. `name` renames its last node."""
        replacements = self._by_name(args, kwargs)
        for key, value in replacements.items():
            if key not in self._graph.variables:
                raise MXNetError(f"{self} has no input {key!r}. It has {', '.join(self._graph.variables)}.")
            if not isinstance(value, Symbol) or len(value) != 1:
                raise TypeError(f"{key!r} must be replaced by a Symbol with one output, not {value!r}.")
        head = self._only_node()
        copies: dict[Entry, Entry] = {}
        for node in self._graph.nodes:
            if node.op is None and node.name in replacements:
                copies[Entry(node)] = replacements[node.name]._graph.outputs[0]
                continue
            inputs = tuple(copies[entry] for entry in node.inputs)
            copy = Node(name if name and node is head else node.name, node.op, inputs, dict(node.attributes))
            for index in range(len(node.op.output_names()) if node.op else 1):
                copies[Entry(node, index)] = Entry(copy, index)
        return Symbol(Graph(copies[entry] for entry in self._graph.outputs))

    def __getitem__(self, index: Any) -> "Symbol":
        """Some of its outputs. In a HybridBlock, or with several indices, a lone output is indexed as an array."""
        outputs = self._graph.outputs
        is_lone = len(outputs) == 1 and not isinstance(index, str)
        if is_lone and (isinstance(index, tuple) or (stands_for_array.get() and not self._is_split())):
            return selection(self, index)
        if isinstance(index, str):
            matches = [entry for entry in outputs if entry.name == index]
            if len(matches) != 1:
                raise ValueError(f"{len(matches) or 'No'} outputs are called {index!r}; see list_outputs().")
            return Symbol(Graph(matches))
        positions = range(len(outputs))
        if not (positions[index] if isinstance(index, slice) else -len(outputs) <= index < len(outputs)):
            raise IndexError(f"{self} has {len(outputs)} output(s), so {index} selects none.")
        return Symbol(Graph(outputs[index] if isinstance(index, slice) else [outputs[index]]))

    def _is_split(self) -> bool:
        """A split into one part is still a list of parts to the code that asked for it."""
        node = self._graph.outputs[0].node
        return self.attr("op_name") in ("SliceChannel", "_split_v2") and len(node.visible_entries()) == 1

    def __len__(self) -> int:
        return len(self._graph.outputs)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol(Graph([entry])) for entry in self._graph.outputs)

    def __bool__(self) -> bool:
        raise NotImplementedForSymbol(self.__bool__, "A truth value (to test for None, use `is None`)")

    def __copy__(self) -> "Symbol":
        return self()

    def __deepcopy__(self, memo: object) -> "Symbol":
        return self()

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)

    def __repr__(self) -> str:
        names = ", ".join(entry.node.name for entry in self._graph.outputs)
        return f"<Symbol {self.name or f'group [{names}]'}>"

    @staticmethod
    def _apply(operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return compose(operator, args, kwargs)

    def _as_operand(self, other: Any) -> Any:
        return other if isinstance(other, Symbol) else None

    def _only_node(self) -> Node | None:
        nodes = {entry.node for entry in self._graph.outputs}
        return nodes.pop() if len(nodes) == 1 else None

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if args and kwargs:
            raise ValueError("Give the arguments in order or by name, not both.")
        if len(args) > len(self._graph.argument_names):
            raise ValueError(f"{self} has {len(self._graph.argument_names)} argument(s), but {len(args)} were given.")
        given = dict(zip(self.list_arguments(), args)) or kwargs
        return {name: value for name, value in given.items() if value is not None}

    def _by_role(self, found: Mapping[Entry, Any], unknown: Any) -> Inferred:
        graph = self._graph
        return (
            [found.get(Entry(graph.variables[name]), unknown) for name in graph.argument_names],
            [found.get(graph.canonical(entry), unknown) for entry in graph.outputs],
            [found.get(Entry(graph.variables[name]), unknown) for name in graph.aux_names],
        )


def _add_refusals() -> None:
    def needs_values(name: str) -> Any:
        def method(self: Symbol, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedForSymbol(method, name)

        return method

    def unsupported(name: str) -> Any:
        def method(self: Symbol, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError(refusal(f"Symbol.{name}"))

        return method

    for name in ("as_in_context", "asnumpy", "asscalar", "backward", "copy", "detach", "wait_to_read"):
        setattr(Symbol, name, needs_values(name))
    for name in ("gradient", "optimize_for"):
        setattr(Symbol, name, unsupported(name))


Symbol._kind = Symbol
_add_refusals()


def _visible_attributes(node: Node) -> dict[str, str]:
    plain = {name: node.attributes[f"__{name}__"] for name in ANNOTATION_NAMES if f"__{name}__" in node.attributes}
    return node.attributes | plain


def compose(operator_name: str, args: Sequence[Any], kwargs: dict[str, Any], hint: str = "") -> Symbol:
    """Apply an operator to symbols. Inputs that are not given become variables named after the node."""
    operator = find_operator(operator_name)
    name = _managers.current.get(kwargs.pop("name", None), hint or operator_name.removeprefix("_contrib_").lower())
    kwargs = _scopes.current.get(kwargs.pop("attr", None)) | kwargs
    if not operator.runs_user_code and "out" not in operator.inputs:
        # MXNet takes it, as for arrays, and ignores it.
        kwargs.pop("out", None)
    annotations = {
        key: attribute_text(kwargs.pop(written)) for written in list(kwargs) if (key := annotation_key(written))
    }
    arguments = split_arguments(operator, args, kwargs, Symbol)
    attributes = {key: attribute_text(value) for key, value in arguments.attributes.items()} | annotations
    with blaming(f"{operator.name} {name!r}"):
        op = legacy_shapes.parse(operator, arguments.attributes, is_np_shape())
        inputs, symbols = [], arguments.inputs_for(op)
        for input_name, given in zip(op.input_names(), symbols):
            if given is not None and len(given) != 1:
                raise MXNetError(f"its input {input_name!r} has {len(given)} outputs. Choose one, as in symbol[0].")
            inputs.append(
                implicit_variable(name, op, input_name, attributes) if given is None else given._graph.outputs[0]
            )
    if not operator.runs_user_code:
        # None means an attribute's default, but MXNet cannot read it back for every type.
        attributes = {key: text for key, text in attributes.items() if text != "None" or getattr(op, key, 0) is None}
    kind = symbols[0]._kind if symbols and symbols[0] is not None else Symbol
    return kind(Graph(Node(name, op, tuple(inputs), attributes).visible_entries()))


def Variable(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Sequence[int] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **annotations: Any,
) -> Symbol:
    """An input or a parameter. Further keywords must look like `__this__`."""
    if not isinstance(name, str):
        raise TypeError(f"A variable's name must be a string, not {type(name).__name__}.")
    if unknown := [key for key in annotations if not annotation_key(key)]:
        raise ValueError(f"Variable {name!r} has no attribute {unknown[0]!r}; write your own as __{unknown[0]}__.")
    described = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else FLAG_OF_DTYPE[as_dtype(dtype)],
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        STORAGE_KEY: stype and STYPES.index(checked_stype(stype)),
    }
    given = (
        _scopes.current.get(attr) | annotations | {key: value for key, value in described.items() if value is not None}
    )
    attributes = {annotation_key(key) or key: attribute_text(value) for key, value in given.items()}
    if is_np_shape():
        with blaming(f"Variable {name!r}"):
            attributes = legacy_shapes.taken_as_numpy(attributes)
    return Symbol(Graph([Entry(Node(name, attributes=attributes))]))


var = Variable


def Group(symbols: Sequence[Symbol]) -> Symbol:
    """One symbol with the outputs of all of these."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise TypeError("Group takes a list of one or more symbols.")
    return Symbol(Graph(entry for member in members for entry in member._graph.outputs))


def load(fname: str | os.PathLike[str]) -> Symbol:
    return Symbol(graph_from_json(Path(fname).read_bytes(), os.fspath(fname)))


def load_json(json_str: str) -> Symbol:
    return Symbol(graph_from_json(json_str, "The symbol's JSON"))


if not TYPE_CHECKING:
    __getattr__ = package_attribute(__name__)
