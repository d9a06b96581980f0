"""The sum over hosts, with all of them in this process, and the order of sums."""

import asyncio
import queue
import re
import socket

import numpy as np
import pytest

from oarlock_workers.exchange import links, slices
from oarlock_workers.exchange.shared_memory import SharedRows
from oarlock_workers.exchange.slices import Peer, Row, SliceSums
from oarlock_workers.exchange.summing import sum_in_order
from oarlock_workers.group.worker_group import _bundles_by_rank


def gradients(count, size, dtype="float32"):
    return list(np.random.default_rng(0).standard_normal((count, size)).astype(dtype))


def summed(parts):
    total = np.empty_like(next(iter(parts.values())))
    sum_in_order(total, parts)
    return total


def row(values):
    """A copy in shared memory."""
    shared = SharedRows.create((1, len(values)), values.dtype)
    copy = Row.of(shared)
    copy.values[:] = values
    np.testing.assert_array_equal(shared.open()[0], values)
    return copy


@pytest.fixture
def link(request):
    """Gives linked hosts, and a queue of what they report."""

    async def start(count, timeout, news):
        hosts = [SliceSums(timeout, lambda: news.put("summed"), lambda *loss: news.put(loss)) for _ in range(count)]
        peers = [Peer(rank, host.address) for rank, host in enumerate(hosts)]
        await asyncio.gather(*(host.link(peers, rank) for rank, host in enumerate(hosts)))
        for host in hosts:
            request.addfinalizer(host.close)
        return hosts, news

    return lambda count, timeout=60: asyncio.run(start(count, timeout, queue.SimpleQueue()))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_every_host_gets_the_same_bits_as_one_host_would(count, in_place, link, monkeypatch):
    monkeypatch.setattr(slices, "_CHUNK_BYTES", 2**12)
    hosts, news = link(count)
    values = gradients(count, 50_002, "float64" if count == 3 else "float32")
    buckets = [slice(1, 50_002), slice(1, 1), slice(0, 1)]
    totals = []
    for host, part in zip(hosts, map(row, values)):
        totals.append(part if in_place else row(np.zeros_like(part.values)))
        for bucket in buckets:
            host.start(part, totals[-1], bucket)
    assert {news.get(timeout=60) for _ in range(count * len(buckets))} == {"summed"}
    np.testing.assert_array_equal([total.values for total in totals], [summed(dict(enumerate(values)))] * count)


@pytest.mark.parametrize("count", [2, 4, 8])
def test_a_host_sends_under_twice_the_gradients(count, link, monkeypatch):
    hosts, news = link(count)
    sent, send = [], links.send_file

    def counted(to, file, start, stop):
        sent.append((to, stop - start))
        send(to, file, start, stop)

    monkeypatch.setattr(links, "send_file", counted)
    for host, part in zip(hosts, map(row, gradients(count, 2**19))):
        host.start(part, part, slice(0, 2**19))
    assert {news.get(timeout=60) for _ in hosts} == {"summed"}
    by_host = [sum(size for to, size in sent if to in host._links.values()) for host in hosts]
    assert by_host == [2**21 * 2 * (count - 1) // count] * count


@pytest.mark.parametrize(("fault", "why"), [("ends", "ended|reset|Broken pipe"), ("is silent", "within the deadline")])
def test_a_lost_or_silent_host_is_named(fault, why, link):
    (first, second), news = link(2, timeout=1)
    if fault == "ends":
        second.close()
    first.start(*map(row, gradients(2, 2)), slice(0, 2))
    rank, reason = news.get(timeout=60)
    assert rank == 1
    assert re.search(why, reason)


@pytest.mark.parametrize("sizes", [(4, 4), (2, 2, 2, 2), (4, 2, 1, 1), (1,) * 8])
def test_hosts_with_whole_branches_give_one_hosts_bits(sizes):
    a, b, c, d, e, f, g, h = rows = gradients(8, 70_000)
    firsts = np.cumsum([0, *sizes]).tolist()
    by_host = {at: summed({rank: rows[rank] for rank in range(at, at + size)}) for at, size in zip(firsts, sizes)}
    np.testing.assert_array_equal(summed(by_host), ((a + b) + (c + d)) + ((e + f) + (g + h)))


def test_a_host_that_takes_nothing_meets_the_deadline():
    large = row(np.zeros(2**22, "f"))
    near, far = socket.socketpair()
    with near, far, pytest.raises(TimeoutError, match="taken nothing"):
        links.set_deadline(near, 0.05)
        links.send_file(near, large.file, 0, large.values.nbytes)


def test_ranks_go_node_by_node_and_the_fullest_first():
    assert _bundles_by_rank(dict(enumerate("abcbcb"))) == [1, 3, 5, 2, 4, 0]
