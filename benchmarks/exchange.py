"""One exchange of gradients: against gloo's all-reduce, and as workers are added.

A time runs from when the last worker has its gradients until the last has their sum, which each then checks.
"""

import contextlib
import sys
import time

import frame
import numpy as np
from frame import row

TARGETS = {7: 1.3, 102: 2.5}
"""By megabytes, as a multiple of gloo's speed. They are the gradients of a small MLP and of ResNet-50."""
WARM_UP, REPEATS = 3, 20


def elements_in(megabytes):
    return max(int(megabytes * 10**6) // 4, 64)


def spans(rank, workers, gradients, meet, exchange):
    """When each exchange began and ended. This clock is the same in all of a host's processes."""
    pattern = (np.arange(len(gradients)) % 1000).astype("float32")
    taken = []
    for step in range(WARM_UP + REPEATS):
        np.add(pattern, rank + step, out=gradients)
        meet()
        began = time.monotonic()
        total = exchange()
        taken.append((began, time.monotonic()))
        meet()
        checked = slice(None, None, 1 if step == 0 else 997)
        if not np.array_equal(total[checked], workers * (pattern[checked] + step) + sum(range(workers))):
            raise AssertionError(f"Worker {rank} has a wrong sum at step {step}.")
    return taken[WARM_UP:]


def milliseconds(spans_by_rank):
    began, ended = np.max(spans_by_rank, axis=0).T
    return 1000 * float(np.median(ended - began))


def gloo_spans(rank, workers, meeting, megabytes):
    import torch

    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=workers)
    gradients = torch.zeros(elements_in(megabytes))

    def exchange():
        torch.distributed.all_reduce(gradients)
        return gradients.numpy()

    taken = spans(rank, workers, gradients.numpy(), torch.distributed.barrier, exchange)
    torch.distributed.destroy_process_group()
    return taken


class Exchanger:
    def spans(self, kvstore, rank, workers, megabytes):
        from oarlock_engine.ir.devices import HOST
        from oarlock_engine.optim.flat import FlatLayout
        from oarlock_workers.exchange.kvstore_exchange import kvstore_exchange

        layout = FlatLayout({"weight": (elements_in(megabytes),)}, np.dtype("float32"))
        exchange = kvstore_exchange(kvstore, rank, HOST, layout, frame.SIDE_SECONDS)
        assert exchange.route == "shared memory", exchange.route
        return spans(rank, workers, exchange.gradients, lambda: exchange.gather(None), lambda: exchange.pull()[0])


@contextlib.contextmanager
def timer(most_workers):
    """Gives a function that times an exchange on one host."""
    import ray

    from oarlock_workers.exchange.kvstore import KVStoreActor

    sys.path.insert(0, str(frame.ROOT))
    from tests.support.ray_cluster import ray_nodes

    def timed(workers, megabytes):
        kvstore = KVStoreActor.remote(workers, frame.SIDE_SECONDS)
        asked = [actors[rank].spans.remote(kvstore, rank, workers, megabytes) for rank in range(workers)]
        taken = ray.get(asked, timeout=frame.SIDE_SECONDS)
        ray.kill(kvstore)
        return milliseconds(taken)

    with ray_nodes({"num_cpus": 1}) as address:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
        try:
            ray.cloudpickle.register_pickle_by_value(frame)
            actors = [ray.remote(num_cpus=0)(Exchanger).remote() for _ in range(most_workers)]
            yield timed
        finally:
            ray.shutdown()


def against_gloo():
    with timer(2) as timed:
        for megabytes, least in TARGETS.items():
            own = timed(2, megabytes)
            gloo = milliseconds(frame.run_side("PyTorch", gloo_spans, megabytes, copies=2))
            work = f"Exchange of {megabytes} MB between two workers"
            yield row(work, "ms", own, {"gloo": gloo}, f"at least {least}x gloo's speed", gloo >= least * own)


def more_workers():
    with timer(8) as timed:
        for megabytes in (0, *TARGETS):
            what = f"Exchange of {megabytes} MB through shared memory" if megabytes else "A meeting with no gradients"
            for workers in (2, 4, 8):
                yield row(f"{what}, {workers} workers", "ms", timed(workers, megabytes))


if __name__ == "__main__":
    with frame.ray_kept_local():
        frame.main(__doc__, {"gloo": against_gloo, "workers": more_workers})
