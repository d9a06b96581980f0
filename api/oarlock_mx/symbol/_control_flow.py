"""`cond`, `foreach` and `while_loop` on symbols: each calls its functions once, and cuts out the nodes they made."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.graph import Entry, Graph, Node, annotation_key, blaming, next_serial
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.runtime.bodies import Body
from oarlock_mx._bundle import Bundle, as_arguments, iteration_limit, step_results
from oarlock_mx.attribute import _scopes
from oarlock_mx.name import _managers
from oarlock_mx.symbol.symbol import Symbol, compose

_STAND_IN = " #"
"""Comes before the number that makes a stand-in's name unique."""


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """What `then_func()` gives if the one number in `pred` is not zero, and otherwise what `else_func()` gives.

    Only the branch that is chosen runs. The two must give the same shapes and dtypes.
    """
    test = _cut([_condition(pred, name)], next_serial())
    start = next_serial()
    then = Bundle(then_func(), Symbol, f"the outputs of {name}'s then_func")
    then.require_some()
    then_cut = _cut(then.items, start)
    start = next_serial()
    otherwise = Bundle(else_func(), Symbol, f"the outputs of {name}'s else_func")
    otherwise.require_count(then)
    cuts = [test, then_cut, _cut(otherwise.items, start)]
    inputs, places = _shared_inputs(cuts)
    attributes = dict(zip(("cond_input_locs", "then_input_locs", "else_input_locs"), places))
    return then.like(_apply("_cond", cuts, inputs, attributes))


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Apply `body(row, states) -> (outputs, states)` to each row of `data`. Gives stacked outputs and last states."""
    arrays, first = Bundle(data, Symbol, f"{name}'s data"), Bundle(init_states, Symbol, f"{name}'s init_states")
    arrays.require_some()
    start = next_serial()
    rows, states = _stand_ins(arrays, "row"), _stand_ins(first, "state")
    outputs, following = step_results(body(arrays.like(rows), first.like(states)), Symbol, first)
    if not outputs.items and not following.items:
        raise ValueError(f"The body of {name} returns no outputs and no states.")
    cut = _cut(outputs.items + following.items, start)
    data_places, state_places = _places(cut, rows, f"{name}'s data"), _places(cut, states, f"{name}'s init_states")
    rest = [at for at in range(len(cut.sources)) if at not in data_places + state_places]
    results = _apply(
        "_foreach",
        [cut],
        [*map(_entry, arrays.items + first.items), *(cut.sources[at] for at in rest)],
        {
            "num_out_data": len(outputs.items),
            "in_data_locs": data_places,
            "in_state_locs": state_places,
            "remain_locs": rest,
        },
    )
    return outputs.like(results), first.like(results[len(outputs.items) :])


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Apply `func(*loop_vars) -> (outputs, loop_vars)` while `cond(*loop_vars)` holds, at most `max_iterations` times.

    Gives the outputs, stacked and padded with zeros to `max_iterations` rows, and the last variables.
    """
    limit = iteration_limit(max_iterations)
    first = Bundle(loop_vars, Symbol, f"{name}'s loop_vars")
    first.require_some()
    states = _stand_ins(first, "state")
    start = next_serial()
    test = _cut([_condition(cond(*as_arguments(first.like(states))), name)], start)
    start = next_serial()
    outputs, following = step_results(func(*as_arguments(first.like(states))), Symbol, first)
    step = _cut(outputs.items + following.items, start)
    inputs, (test_places, step_places) = _shared_inputs([test, step])
    starts = {_entry(state): _entry(value) for state, value in zip(states, first.items)}
    results = _apply(
        "_while_loop",
        [test, step],
        [starts.get(entry, entry) for entry in inputs],
        {
            "num_out_data": len(outputs.items),
            "max_iterations": limit,
            "cond_input_locs": test_places,
            "func_input_locs": step_places,
            "func_var_locs": _places(step, states, f"{name}'s loop_vars"),
        },
    )
    return outputs.like(results), first.like(results[len(outputs.items) :])


class _UnusedInputError(ValueError, AssertionError):
    """MXNet raises the first from `while_loop` and the second from `foreach`, and programs catch them."""


class _Cut(NamedTuple):
    body: Body
    sources: list[Entry]
    """What each of the body's inputs is outside it."""
    kinds: list[type[Symbol]]
    """Of its outputs."""


def _entry(symbol: Symbol) -> Entry:
    return symbol._graph.outputs[0]


def _identity(entry: Entry) -> Hashable:
    """Variables with one name are one variable."""
    return entry if entry.node.op else entry.node.name


def _condition(answer: Any, name: str) -> Symbol:
    found = Bundle(answer, Symbol, f"{name}'s conditions").items
    if len(found) != 1:
        raise ValueError(f"{name} needs one condition, but has {len(found)}.")
    return found[0]


def _stand_ins(bundle: Bundle, role: str) -> list[Symbol]:
    """Variables for a body to be applied to, named unlike any other."""
    names = (
        f"{_entry(symbol).name.partition(_STAND_IN)[0]}-{role}{_STAND_IN}{next_serial()}" for symbol in bundle.items
    )
    return [symbol._kind(Graph([Entry(Node(name))])) for name, symbol in zip(names, bundle.items)]


def _cut(outputs: Sequence[Symbol], start: int) -> _Cut:
    """A copy of the operators made since `start`. Variables and earlier results become the inputs of the copy."""

    def is_inside(node: Node) -> bool:
        return node.op is not None and node.serial > start

    heads: list[Entry] = []
    for symbol in outputs:
        # MXNet runs a subgraph only if each of its outputs is an array of its own.
        is_own = is_inside(_entry(symbol).node) and _entry(symbol) not in heads
        heads.append(_entry(symbol if is_own else compose("identity", [symbol], {})))

    copies: dict[Node, Node] = {}
    variables: dict[Hashable, Node] = {}
    sources: dict[Node, Entry] = {}

    def copy_of(entry: Entry) -> Entry:
        if entry.node in copies:
            return Entry(copies[entry.node], entry.output)
        if _identity(entry) not in variables:
            # A stand-in's number depends on all that was built before, and so stays out of files.
            variables[_identity(entry)] = Node(entry.name.partition(_STAND_IN)[0])
            sources[variables[_identity(entry)]] = entry
        return Entry(variables[_identity(entry)])

    for node in filter(is_inside, Graph(heads).nodes):
        copies[node] = Node(node.name, node.op, tuple(map(copy_of, node.inputs)), dict(node.attributes))
    body = Body([copy_of(head) for head in heads])
    return _Cut(body, [sources[node] for node in body.graph.variables.values()], [each._kind for each in outputs])


def _places(cut: _Cut, stand_ins: Sequence[Symbol], what: str) -> list[int]:
    """Which of a body's inputs the stand-ins are. A symbol file has no way to list one that is not used."""
    for number, symbol in enumerate(stand_ins):
        if _entry(symbol) not in cut.sources:
            raise _UnusedInputError(f"Item {number} of {what} is not used by the body. Leave it out.")
    return [cut.sources.index(_entry(symbol)) for symbol in stand_ins]


def _shared_inputs(cuts: Sequence[_Cut]) -> tuple[list[Entry], list[list[int]]]:
    """The inputs of several bodies, each once, and where among them each body's own are."""
    inputs: dict[Hashable, Entry] = {}
    for cut in cuts:
        for entry in cut.sources:
            inputs.setdefault(_identity(entry), entry)
    positions = {identity: position for position, identity in enumerate(inputs)}
    return list(inputs.values()), [[positions[_identity(entry)] for entry in cut.sources] for cut in cuts]


def _apply(operator: str, cuts: Sequence[_Cut], inputs: Sequence[Entry], attributes: dict[str, Any]) -> list[Symbol]:
    name = _managers.current.get(None, operator)
    counts = {"num_args": len(inputs) + len(cuts), "num_outputs": len(cuts[-1].body.graph.outputs)}
    with blaming(f"{operator} {name!r}"):
        op = legacy_shapes.parse(
            find_operator(operator), attributes | counts | {"bodies": tuple(cut.body for cut in cuts)}
        )
    annotations = {key: text for written, text in _scopes.current.get(None).items() if (key := annotation_key(written))}
    written = {key: attribute_text(value) for key, value in (attributes | counts).items()}
    node = Node(name, op, tuple(inputs), written | annotations)
    return [kind(Graph([entry])) for kind, entry in zip(cuts[-1].kinds, node.visible_entries())]
