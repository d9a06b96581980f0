import socket

import pytest

import oarlock_mx as mx
from oarlock_engine.backends.cuda import cudnn
from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.operators.nn.windows import Windows
from oarlock_engine.parallel import nccl
from oarlock_workers.exchange.nccl_exchange import choose_interface


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_first_layers_weight_gradient_gets_tensor_cores_in_float32(deterministic):
    windows = Windows.over((224, 224), (7, 7), (2, 2), (), (3, 3))
    problem = cudnn.Problem(0, FLOAT32, (256, 3, 224, 224), (64, 3, 7, 7), (256, 64, 112, 112), windows, deterministic)
    with mx.gpu()._device.active():
        assert max(plan.workspace_bytes for plan in cudnn._offered(problem, "weight")) > 2**29


def test_nccl_listens_on_loopback_for_workers_of_one_node(monkeypatch):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    choose_interface(["10.0.0.7"] * 2, 0)
    # An id holds a magic number, and then the address that it listens on.
    assert socket.inet_ntoa(bytes(nccl.AllReduce.new_id())[12:16]) == "127.0.0.1"
