"""Importing this gives the real cuDNN front end, whose plans are counted instead of run."""

import math

from null_gpu.card import card

from tests.support.cardless import import_cudnn


def _count(call):
    sizes = {
        role: math.prod(tensor.get_dim()) * (4 if tensor.get_data_type().name == "FLOAT" else 2)
        for role, tensor in call.tensors.items()
    }
    for address, size in (*zip(call.pointers.values(), sizes.values()), (call.workspace, call.workspace_bytes)):
        assert not size or card.holds(address, size), "cuDNN was given memory that is not the card's."
    card.launch(f"cudnn {call.unknown}", sum(sizes.values()), call.handle.stream)


import_cudnn(__file__, lambda: 0, _count)
