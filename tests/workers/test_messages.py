import queue

import numpy as np
import pytest

from oarlock_workers.scripts import messages


@pytest.mark.parametrize("is_near", [True, False])
def test_arrays_of_any_size_arrive_whole_and_in_order(is_near, monkeypatch):
    monkeypatch.setattr(messages, "_RING_BYTES", 2**20)
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    arrived, ended, rng = queue.SimpleQueue(), queue.SimpleQueue(), np.random.default_rng(0)
    inbox = messages.Inbox(lambda *message: arrived.put(message), ended.put)
    outbox = messages.Outbox(3, inbox.address, is_near, 20)
    assert (outbox._ring is not None) == is_near
    sent = [[rng.random(size) for size in rng.choice([0, 5, 9000, 50_000, 200_000], 3)] for _ in range(60)]
    for arrays in sent:
        outbox.send(arrays)
    for arrays in sent:
        for one, other in zip(arrived.get(timeout=20), arrays, strict=True):
            assert one.flags.writeable
            np.testing.assert_array_equal(one, other)
    outbox.close()
    assert ended.get(timeout=20) == 3
