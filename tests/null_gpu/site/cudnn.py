"""Importing this gives the real cuDNN front end, whose plans are counted instead of run."""

import math

from null_gpu.card import card

from tests.support.cardless import import_cudnn

_ITEM_SIZES = {"HALF": 2, "BFLOAT16": 2, "FLOAT": 4, "INT32": 4, "INT64": 8}


def _count(call):
    sizes = {
        role: math.prod(tensor.get_dim()) * _ITEM_SIZES[tensor.get_data_type().name]
        for role, tensor in call.tensors.items()
    }
    for address, size in (*zip(call.pointers.values(), sizes.values()), (call.workspace, call.workspace_bytes)):
        assert not size or card.holds(address, size), "cuDNN was given memory that is not the card's."
    card.launch(f"cudnn {call.unknown}", sum(sizes.values()), call.handle.stream)


import_cudnn(__file__, lambda: 0, _count)
