"""Describing a convolution, choosing a plan for it, and running the plan."""

import enum
import itertools
import math
import operator
import os
from typing import NamedTuple

import numpy as np
from cupy._array import BFLOAT16, ndarray
from cupy._memory import view_at
from cupy._streams import require_current, submit
from cupy.simulation import HazardError

from cudnn._convolution import FILLERS, Geometry
from cudnn._library import cudnnGraphNotSupportedError, data_type, heur_mode, numerical_note, require_handle

_DTYPES = {
    data_type.FLOAT: np.float32,
    data_type.DOUBLE: np.float64,
    data_type.HALF: np.float16,
    data_type.BFLOAT16: BFLOAT16,
}
_ALIGNMENT = 16
"""What the front end promises the library of every pointer."""

_Stage = enum.IntEnum("_Stage", "pygraph validate build_operation_graph create_execution_plans check_support")


class _Plan(NamedTuple):
    workspace_bytes: int
    can_be_built: bool = True
    notes: tuple = ()


_PLANS = (_Plan(4096), _Plan(0, can_be_built=False), _Plan(0, notes=(numerical_note.NONDETERMINISTIC,)))


def _integers(values):
    return [operator.index(value) for value in values]


class Tensor:
    def __init__(self):
        self._graph = self._dim = self._stride = self._data_type = None
        self._is_virtual = True

    def _with(self, field, value):
        self._graph._require_editable()
        setattr(self, field, value)
        return self

    def set_output(self, value):
        return self._with("_is_virtual", not value)

    def set_dim(self, dim):
        return self._with("_dim", _integers(dim))

    def set_stride(self, stride):
        return self._with("_stride", _integers(stride))

    def set_data_type(self, dtype):
        return self._with("_data_type", data_type(dtype))

    def get_dim(self):
        return list(self._dim or ())

    def get_stride(self):
        return list(self._stride or ())


class pygraph:
    def __init__(self, *, io_data_type=None, intermediate_data_type=None, compute_data_type=None, handle=None):
        self._io_type, self._compute_type = io_data_type, compute_data_type or io_data_type
        self._handle = require_handle(handle)
        self._stage = _Stage.pygraph
        self._tensors = self._unknown = self._geometry = None
        self._deselected, self._built = set(), set()

    def tensor(self, dim, stride=None, data_type=None, *, name=""):
        stride = [math.prod(dim[axis + 1 :]) for axis in range(len(dim))] if stride is None else stride
        tensor = self._new_tensor().set_output(True).set_dim(dim).set_stride(stride)
        return tensor if data_type is None else tensor.set_data_type(data_type)

    def conv_fprop(self, image, weight, **options):
        return self._convolution("response", {"image": image, "weight": weight}, **options)

    def conv_dgrad(self, loss, filter, **options):
        return self._convolution("image", {"response": loss, "weight": filter}, **options)

    def conv_wgrad(self, image, loss, **options):
        return self._convolution("weight", {"image": image, "response": loss}, **options)

    def _new_tensor(self):
        tensor = Tensor()
        tensor._graph = self
        return tensor

    def _convolution(self, unknown, known, *, pre_padding, post_padding, stride, dilation, name=""):
        self._require_editable()
        if self._tensors is not None:
            raise NotImplementedError("A simulated graph holds one convolution.")
        if any(tensor._graph is not self for tensor in known.values()):
            raise ValueError("A tensor belongs to another graph.")
        self._geometry = Geometry(*map(_integers, (pre_padding, post_padding, stride, dilation)))
        self._tensors, self._unknown = known | {unknown: self._new_tensor()}, unknown
        return self._tensors[unknown]

    def _require_editable(self):
        if self._stage > _Stage.pygraph:
            raise RuntimeError("A graph cannot be changed after validate().")

    def _require_stage(self, stage):
        if self._stage < stage:
            raise RuntimeError(f"{stage.name}() must be called first.")

    def _advance_to(self, stage):
        self._require_stage(_Stage(stage - 1))
        self._stage = max(self._stage, stage)

    def validate(self):
        if self._tensors is None:
            raise ValueError("The graph has no operation.")
        result = self._tensors[self._unknown]
        if result._is_virtual:
            raise ValueError("The graph has no output: call set_output(True) on the convolution's result.")
        if result._dim is None and self._unknown != "response":
            raise ValueError("The dimensions of a gradient do not follow from its inputs: call set_dim.")
        if result._dim is None:
            image, weight = self._tensors["image"]._dim, self._tensors["weight"]._dim
            result._dim = [image[0], weight[0], *self._geometry.response_lengths(image, weight)]
        if result._stride is None:
            raise ValueError("The library would choose the result's layout: call set_stride.")
        for role, tensor in self._tensors.items():
            tensor._data_type = tensor._data_type or self._io_type
            if tensor._data_type is None or len(tensor._dim) != len(tensor._stride):
                raise ValueError(f"The {role} needs a data type, and a stride for each dimension.")
        self._advance_to(_Stage.validate)

    def build_operation_graph(self):
        self._require_stage(_Stage.validate)
        image, weight, response = (self._tensors[role]._dim for role in ("image", "weight", "response"))
        geometry = self._geometry
        if len(image) not in (4, 5):
            raise cudnnGraphNotSupportedError("A convolution has two or three spatial dimensions.")
        is_well_formed = (
            len(weight) == len(image)
            and all(len(values) == len(image) - 2 for values in geometry)
            and min(*image, *weight, *response, *geometry.stride, *geometry.dilation) > 0
            and min(min(tensor._stride) for tensor in self._tensors.values()) > 0
            and min(*geometry.pre_padding, *geometry.post_padding) >= 0
            and image[1] % weight[1] == 0
            and weight[0] % (image[1] // weight[1]) == 0
            and response == [image[0], weight[0], *geometry.response_lengths(image, weight)]
        )
        if not is_well_formed:
            raise RuntimeError(f"CUDNN_STATUS_BAD_PARAM: {image=}, {weight=}, {response=} and {geometry} do not fit.")
        self._advance_to(_Stage.build_operation_graph)

    def create_execution_plans(self, heuristics):
        self._require_stage(_Stage.build_operation_graph)
        if self._stage >= _Stage.create_execution_plans:
            raise RuntimeError("A graph is planned only once.")
        if not isinstance(heuristics, list) or not all(isinstance(mode, heur_mode) for mode in heuristics):
            raise TypeError("`heuristics` must be a list of cudnn.heur_mode.")
        if os.environ.get("SIMULATED_CUDNN") == "refuse":
            raise cudnnGraphNotSupportedError("No engine proposed a plan, since SIMULATED_CUDNN=refuse.")
        kinds = {tensor._data_type for tensor in self._tensors.values()}
        accumulator = data_type.DOUBLE if data_type.DOUBLE in kinds else data_type.FLOAT
        if len(kinds) > 1 or self._compute_type is not accumulator:
            raise cudnnGraphNotSupportedError(f"No engine takes {kinds} and computes in {self._compute_type}.")
        self._advance_to(_Stage.create_execution_plans)

    def deselect_numeric_notes(self, notes):
        self._require_stage(_Stage.create_execution_plans)
        self._deselected.update(map(numerical_note, notes))
        return self

    def check_support(self):
        self._advance_to(_Stage.check_support)

    def get_execution_plan_count(self):
        return len(_PLANS) if self._stage >= _Stage.create_execution_plans else 0

    def _plan(self, index):
        self._require_stage(_Stage.check_support)
        if not 0 <= index < len(_PLANS):
            raise IndexError(f"There is no plan {index}.")
        # Deselected plans keep their places in the list.
        if self._deselected.intersection(_PLANS[index].notes):
            raise cudnnGraphNotSupportedError(f"Plan {index} has been deselected.")
        return _PLANS[index]

    def _built_plan(self, index):
        plan = self._plan(index)
        if index not in self._built:
            raise RuntimeError(f"build_plan_at_index({index}) must be called first.")
        return plan

    def build_plan_at_index(self, index):
        if not self._plan(index).can_be_built:
            raise cudnnGraphNotSupportedError(f"Plan {index} cannot be built.")
        self._built.add(index)
        return self

    def get_workspace_size_plan_at_index(self, index):
        return self._built_plan(index).workspace_bytes

    def execute_plan_at_index(self, tensor_dict, workspace=None, index=0, handle=None):
        plan, handle = self._built_plan(index), require_handle(handle or self._handle)
        require_current("cuDNN", handle._stream, handle._device_id)
        blocks, arrays = {}, {}
        for role, tensor in self._tensors.items():
            if tensor not in tensor_dict:
                raise RuntimeError(f"The variant pack has no pointer for the {role}.")
            layout = tensor._dim, tensor._stride, _DTYPES[tensor._data_type]
            blocks[role], arrays[role] = _view(tensor_dict[tensor], *layout, role)
        if plan.workspace_bytes:
            blocks["workspace"], arrays["workspace"] = _view(workspace, [plan.workspace_bytes], [1], "B", "workspace")
        for first, second in itertools.combinations(arrays, 2):
            is_written = {first, second} & {self._unknown, "workspace"}
            if is_written and np.may_share_memory(arrays[first], arrays[second]):
                raise HazardError(f"cuDNN's {first} overlaps its {second}.")
        fault = os.environ.get("SIMULATED_CUDNN")
        is_wrong = fault == "all-wrong" or (fault == "wrong" and index == 0)
        submit(lambda: self._convolve(arrays, is_wrong), blocks.values())

    def _convolve(self, arrays, is_wrong):
        wide, target = _DTYPES[self._compute_type], arrays[self._unknown]
        known = {role: arrays[role].astype(wide, order="C") for role in self._tensors if role != self._unknown}
        result = np.zeros(target.shape, wide)
        FILLERS[self._unknown](self._geometry, **known, **{self._unknown: result})
        target[...] = 1.5 * result + 1 if is_wrong else result
        if "workspace" in arrays:
            arrays["workspace"].fill(0xFF)


def _view(data, shape, strides, dtype, role):
    pointer = data.data.ptr if isinstance(data, ndarray) else data
    return view_at(pointer, shape, strides, dtype, f"cuDNN's {role}", _ALIGNMENT)
