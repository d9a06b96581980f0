import queue
import socket

import numpy as np
import pytest

from oarlock_workers.scripts import links

KEY = b"k" * 32


@pytest.fixture
def listening():
    arrived, ended = queue.SimpleQueue(), queue.SimpleQueue()
    listener = links.Listener(KEY, "here", "127.0.0.1", lambda *message: arrived.put(message), ended.put)
    return listener.endpoint, arrived, ended


@pytest.mark.parametrize("node", ["here", "elsewhere"])
def test_arrays_of_any_size_arrive_whole_and_in_order(listening, node, monkeypatch):
    monkeypatch.setattr(links, "_RING_BYTES", 2**20)
    endpoint, arrived, ended = listening
    link, rng = links.Link(KEY, 3, endpoint._replace(node=node), endpoint, 20), np.random.default_rng(0)
    assert (link._ring is not None) == (node == "here")
    sent = [[rng.random(size) for size in rng.choice([0, 5, 9000, 50_000, 200_000], 3)] for _ in range(60)]
    for arrays in sent:
        link.send(arrays)
    for arrays in sent:
        for one, other in zip(arrived.get(timeout=20), arrays, strict=True):
            assert one.flags.writeable
            np.testing.assert_array_equal(one, other)
    link.close()
    assert ended.get(timeout=20) == 3


def test_nothing_is_taken_from_one_that_lacks_the_key(listening):
    endpoint, arrived, _ = listening
    with pytest.raises(ConnectionError):
        links.Link(b"another", 1, endpoint, endpoint, 20)
    with socket.create_connection(endpoint.tcp, 20) as stranger:
        stranger.sendall(bytes(32))
        assert (len(stranger.recv(32, socket.MSG_WAITALL)), stranger.recv(1)) == (32, b"")
    assert arrived.empty()
