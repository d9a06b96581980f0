"""Operators that run graphs of their own: a branch, a loop over rows, and a loop with a test.

Their attributes are those of MXNet's files. A body's inputs are numbered in the order in which it meets its variables.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from oarlock_engine.ir.arrays import FLOAT32, UNKNOWN, Array, DType, Shape, Spec, is_complete, merged
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, PartialShapes, Reach, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError

Runner: TypeAlias = Any
"""What a body gives to run it with. The runtime makes both."""
Known: TypeAlias = list[Shape | None]
"""Shapes as far as they are known: None, or with 0 for some lengths."""
_LAST_RUN = "last run"


class ControlFlow(Operator):
    """The host decides what runs next, so these are scheduled as users' code is, and no CUDA graph captures them."""

    num_args: int
    """The number of inputs plus that of bodies."""
    num_outputs: int
    bodies: Any
    """A `Body` for each subgraph, in the order of the file."""

    body_count: ClassVar[int]
    inputs = ()
    reads = ("grad",)
    runs_user_code = True

    @classmethod
    def parse(cls, attributes: Mapping[str, Any]) -> Self:
        bodies = attributes.get("bodies")
        if not isinstance(bodies, tuple) or len(bodies) != cls.body_count:
            raise EngineError(f"it needs {cls.body_count} subgraph(s). Make it with contrib.{cls.name.lstrip('_')}.")
        op = super().parse({key: value for key, value in attributes.items() if key != "bodies"})
        object.__setattr__(op, "bodies", bodies)
        if not op._fits_bodies():
            raise EngineError("its attributes do not match the inputs and outputs of its subgraphs.")
        return op

    @property
    def wiring(self) -> Sequence[Sequence[int]]:
        """For each body, which of the operator's inputs each of its own is."""
        raise NotImplementedError

    def subgraphs(self) -> Sequence[Any]:
        return [body.graph for body in self.bodies]

    def partial_shapes(self, shapes: PartialShapes) -> tuple[Known, Known]:
        inputs: Known = list(shapes)
        outputs: Known = [None] * self.num_outputs
        while True:
            before = inputs + outputs
            self._refine_shapes(inputs, outputs)
            if inputs + outputs == before:
                return inputs, outputs

    def input_names(self) -> Sequence[str]:
        return [f"arg{index}" for index in range(self.num_args - self.body_count)]

    def output_names(self) -> Sequence[str]:
        return [f"output{index}" for index in range(self.num_outputs)] if self.num_outputs > 1 else ["output"]

    def aux_names(self) -> Sequence[str]:
        mutated = {wires[at] for body, wires in zip(self.bodies, self.wiring) for at in body.aux}
        return [f"arg{index}" for index in sorted(mutated)]

    def unused_inputs(self) -> Sequence[str]:
        used = {wires[at] for body, wires in zip(self.bodies, self.wiring) for at in body.used}
        return [name for index, name in enumerate(self.input_names()) if index not in used]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        outputs = [shape for shape in self.partial_shapes(shapes)[1] if is_complete(shape)]
        if len(outputs) < self.num_outputs:
            raise EngineError("the shapes of its outputs do not follow from those of its inputs.")
        return outputs

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        found = list(dtypes)
        for body, wires in zip(self.bodies, self.wiring):
            for index, dtype in zip(wires, body.dtypes(tuple(found[index] for index in wires), None)[0]):
                found[index] = dtype if found[index] is None else found[index]
        return found

    def _fits_bodies(self) -> bool:
        wired = {index for wires in self.wiring for index in wires}
        return (
            len(wired) == self.num_args - self.body_count
            and wired == set(range(len(wired)))
            and all(len(wires) == len(body.names) for body, wires in zip(self.bodies, self.wiring))
            and len(self.bodies[-1].graph.outputs) == self.num_outputs
        )

    def _refine_shapes(self, inputs: Known, outputs: Known) -> None:
        raise NotImplementedError

    def _refine_through(self, which: int, inputs: Known, expected: PartialShapes = ()) -> Known:
        """Add to `inputs` what a body says of them, and give the shapes of its outputs."""
        wires = self.wiring[which]
        found, outputs = self.bodies[which].shapes(tuple(inputs[index] for index in wires), tuple(expected))
        for index, shape in zip(wires, found):
            inputs[index] = _merged(inputs[index], shape, f"the uses of input {index}")
        return list(outputs)

    def _refine_through_test(self, inputs: Known) -> None:
        (shape,) = self._refine_through(0, inputs)
        if shape and max(shape) > 1:
            raise EngineError(f"its condition must be one number, but has shape {shape}.")

    def _body_dtypes(self, which: int, dtypes: Sequence[DType]) -> list[Any]:
        return list(self.bodies[which].dtypes(tuple(dtypes[index] for index in self.wiring[which]), FLOAT32)[1])

    def _body_specs(self, which: int, specs: Sequence[Spec]) -> tuple[Spec, ...]:
        return tuple(specs[index] for index in self.wiring[which])

    def _trained(self, which: int, specs: Sequence[Spec], needs_grad: Sequence[bool]) -> frozenset[int]:
        """The inputs of a body that get gradients."""
        return frozenset(at for at, index in enumerate(self.wiring[which]) if needs_grad[index])

    def _start(
        self, which: int, call: Call, inputs: Arrays, varying: Collection[int] = (), is_test: bool = False
    ) -> Runner:
        """A body, ready to run on `inputs`. Those that are `varying` are given again for each iteration."""
        has_gradients = any(call.needs_grad) and not is_test
        trained = self._trained(which, call.inputs, call.needs_grad) if has_gradients else frozenset()
        specs = self._body_specs(which, call.inputs)
        runner = self.bodies[which].runner(call, specs, self.wiring[which], varying, trained)
        runner.load(inputs)
        return runner


def _merged(one: Shape | None, other: Shape | None, what: str) -> Shape | None:
    if one is None or other is None:
        return other if one is None else one
    if (both := merged(one, other)) is None:
        raise EngineError(f"{what} must have one shape, but have {one} and {other}.")
    return both


def _holds(call: Call, test: Runner, values: Mapping[int, Array], inputs: Arrays) -> bool:
    (answer,) = test.forward(values)
    test.store(inputs)
    return bool(call.device.to_host(answer).item())


@register("_cond")
class Cond(ControlFlow):
    """One of two branches, chosen by a number. Made by `contrib.cond`."""

    num_args: int
    num_outputs: int
    cond_input_locs: tuple[int, ...]
    then_input_locs: tuple[int, ...]
    else_input_locs: tuple[int, ...]

    body_count = 3

    @property
    def wiring(self) -> Sequence[Sequence[int]]:
        return self.cond_input_locs, self.then_input_locs, self.else_input_locs

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        then, otherwise = self._body_dtypes(1, dtypes), self._body_dtypes(2, dtypes)
        for index, (one, other) in enumerate(zip(then, otherwise)):
            if one != other:
                raise EngineError(f"output {index} is {one} in one branch and {other} in the other. Cast one of them.")
        return then

    def reach(self, specs: Sequence[Spec], needs_grad: Sequence[bool]) -> Reach:
        then, otherwise = (
            self.bodies[which].reach(self._body_specs(which, specs), self._trained(which, specs, needs_grad))
            for which in (1, 2)
        )
        outputs = [one or other for one, other in zip(then.outputs, otherwise.outputs)]
        return Reach(outputs, then.has_source or otherwise.has_source)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        chosen = 1 if _holds(call, self._start(0, call, inputs, is_test=True), {}, inputs) else 2
        branch = call.state[_LAST_RUN] = self._start(chosen, call, inputs)
        outputs = branch.forward({})
        branch.store(inputs)
        return outputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        branch: Runner = call.state[_LAST_RUN]
        branch.clear_gradients()
        branch.backward(0, grads)
        found = branch.summed_gradients()
        return [found.get(index) for index in range(len(call.inputs))]

    def _fits_bodies(self) -> bool:
        return super()._fits_bodies() and [len(body.graph.outputs) for body in self.bodies[:2]] == [1, self.num_outputs]

    def _refine_shapes(self, inputs: Known, outputs: Known) -> None:
        self._refine_through_test(inputs)
        for which in (1, 2):
            # First without the other branch's shapes, so that a disagreement is reported as one.
            for index, shape in enumerate(self._refine_through(which, inputs)):
                outputs[index] = _merged(outputs[index], shape, f"the two branches' outputs at position {index}")
            outputs[:] = self._refine_through(which, inputs, outputs)


class Loop(ControlFlow):
    """The last body is a step. Its first `num_out_data` outputs are stacked, and the rest are the next states."""

    num_out_data: int

    @property
    def sliced(self) -> Sequence[int]:
        """The inputs of which each step gets one row."""
        return ()

    @property
    def carried(self) -> Sequence[int]:
        """The inputs that are the first states."""
        raise NotImplementedError

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        found = self._body_dtypes(-1, dtypes)
        for number, (index, dtype) in enumerate(zip(self.carried, found[self.num_out_data :])):
            if dtype != dtypes[index]:
                raise EngineError(f"state {number} starts as {dtypes[index]}, but a step makes it {dtype}.")
        return found

    def reach(self, specs: Sequence[Spec], needs_grad: Sequence[bool]) -> Reach:
        trained = self._trained(-1, specs, needs_grad)
        step = self.bodies[-1].reach(self._body_specs(-1, specs), trained)
        states = [self.wiring[-1].index(index) in trained for index in self.carried]
        return Reach([*step.outputs[: self.num_out_data], *states], step.has_source)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        step = call.state[_LAST_RUN] = self._start(-1, call, inputs, (*self.sliced, *self.carried))
        test = self._start(0, call, inputs, self.carried, is_test=True) if self.body_count > 1 else None
        stacked = [call.device.zeros(*spec) for spec in call.outputs[: self.num_out_data]]
        states = {index: inputs[index] for index in self.carried}
        for row in range(self._length([spec.shape for spec in call.inputs])):
            if test is not None and not _holds(call, test, states, inputs):
                break
            results = step.forward(states | {index: inputs[index][row : row + 1] for index in self.sliced})
            for rows, result in zip(stacked, results):
                rows[row] = result
            states = dict(zip(self.carried, results[self.num_out_data :]))
        step.store(inputs)
        return [*stacked, *states.values()]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        step: Runner = call.state[_LAST_RUN]
        step.clear_gradients()
        by_row = {index: call.device.zeros(*call.inputs[index]) for index in self.sliced if call.needs_grad[index]}
        states = dict(zip(self.carried, grads[self.num_out_data :]))
        for row in reversed(range(step.iterations)):
            found = step.backward(row, [*(rows[row] for rows in grads[: self.num_out_data]), *states.values()])
            for index, rows in by_row.items():
                rows[row : row + 1] = found[index].reshape(1, *rows.shape[1:])
            states = {index: found.get(index) for index in self.carried}
        found = step.summed_gradients() | by_row | states
        return [found.get(index) for index in range(len(call.inputs))]

    def _length(self, shapes: PartialShapes) -> int:
        """The most steps that there can be, which may be `UNKNOWN`."""
        raise NotImplementedError

    def _fits_bodies(self) -> bool:
        return (
            super()._fits_bodies()
            and 0 <= self.num_out_data == self.num_outputs - len(self.carried)
            and len(set(self.carried)) == len(self.carried)
            and all(self.wiring[-1].count(index) == 1 for index in self.carried)
        )

    def _refine_shapes(self, inputs: Known, outputs: Known) -> None:
        length = self._length(inputs)
        own = [
            self.lifted(shape[1:]) if shape and index in self.sliced else shape for index, shape in enumerate(inputs)
        ]
        if self.body_count > 1:
            self._refine_through_test(own)
        for number, (index, shape) in enumerate(zip(self.carried, self._refine_through(-1, own)[self.num_out_data :])):
            own[index] = _merged(own[index], shape, f"the values of state {number} before and after a step")
        results = self._refine_through(-1, own, [None] * self.num_out_data + [own[index] for index in self.carried])
        for index, shape in enumerate(own):
            if index not in self.sliced:
                inputs[index] = shape
            elif shape is not None:
                inputs[index] = (length,) if len(inputs[index] or ()) == 1 else (length, *shape)
        stacked = [None if shape is None else (length, *shape) for shape in results[: self.num_out_data]]
        outputs[:] = stacked + results[self.num_out_data :]

    def _body_specs(self, which: int, specs: Sequence[Spec]) -> tuple[Spec, ...]:
        rows = {index: Spec(self.lifted(specs[index].shape[1:]), specs[index].dtype) for index in self.sliced}
        return tuple(rows.get(index, specs[index]) for index in self.wiring[which])

    def _trained(self, which: int, specs: Sequence[Spec], needs_grad: Sequence[bool]) -> frozenset[int]:
        """A state that starts as a constant still carries a gradient once a step mixes something trained into it."""
        trained, own_specs = super()._trained(which, specs, needs_grad), self._body_specs(which, specs)
        while trained:
            reached = self.bodies[which].reach(own_specs, trained).outputs[self.num_out_data :]
            states = {self.wiring[which].index(index) for index, used in zip(self.carried, reached) if used}
            if states <= trained:
                break
            trained |= states
        return trained


@register("_foreach")
class Foreach(Loop):
    """A step for each row of some arrays. Made by `contrib.foreach`."""

    num_args: int
    num_outputs: int
    num_out_data: int
    in_state_locs: tuple[int, ...]
    in_data_locs: tuple[int, ...]
    remain_locs: tuple[int, ...]

    body_count = 1

    @functools.cached_property
    def wiring(self) -> Sequence[Sequence[int]]:
        places = self.in_data_locs + self.in_state_locs + self.remain_locs
        return (tuple(sorted(range(len(places)), key=places.__getitem__)),)

    @property
    def sliced(self) -> Sequence[int]:
        return range(len(self.in_data_locs))

    @property
    def carried(self) -> Sequence[int]:
        return range(len(self.in_data_locs), len(self.in_data_locs) + len(self.in_state_locs))

    def _length(self, shapes: PartialShapes) -> int:
        lengths = {shape[0] for shape in shapes[: len(self.sliced)] if shape and shape[0] != UNKNOWN}
        if len(lengths) > 1:
            raise EngineError(f"its data must have one number of rows, but have {sorted(lengths)}.")
        return max(lengths, default=UNKNOWN)

    def _fits_bodies(self) -> bool:
        places = sorted(self.in_data_locs + self.in_state_locs + self.remain_locs)
        return bool(self.in_data_locs) and places == list(range(len(places))) and super()._fits_bodies()


@register("_while_loop")
class WhileLoop(Loop):
    """Steps for as long as a test holds, up to `max_iterations`. Made by `contrib.while_loop`."""

    num_args: int
    num_outputs: int
    num_out_data: int
    max_iterations: int
    cond_input_locs: tuple[int, ...]
    func_input_locs: tuple[int, ...]
    func_var_locs: tuple[int, ...]

    body_count = 2

    @property
    def wiring(self) -> Sequence[Sequence[int]]:
        return self.cond_input_locs, self.func_input_locs

    @functools.cached_property
    def carried(self) -> Sequence[int]:
        return [self.func_input_locs[at] for at in self.func_var_locs]

    def _length(self, shapes: PartialShapes) -> int:
        return self.max_iterations

    def _fits_bodies(self) -> bool:
        return (
            self.max_iterations > 0
            and len(self.bodies[0].graph.outputs) == 1
            and all(0 <= at < len(self.func_input_locs) for at in self.func_var_locs)
            and super()._fits_bodies()
        )
