"""Gradients between hosts: the exchange against gloo's on the same link, and the bytes that a host's link carries.

The hosts are network namespaces with a Ray node each, so this needs root. Times are taken as in exchange.py.
"""

import contextlib
import ctypes
import json
import os
import secrets
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import exchange
import frame
import numpy as np
from estimate import LINKS, MEGABYTES, bytes_work, time_work
from frame import row

HOST_COUNTS, WORKERS_ON_EACH = (2, 4, 8), (1, 2)
COUNTED_MEGABYTES, COUNTED_STEPS = 25, 4
MOST_CARRIED = 2.1
_CLONE_NEWNET = 0x40000000


def gloo_spans(rank, workers, meeting, places):
    """`places` are each host's namespace and interface."""
    namespace, os.environ["GLOO_SOCKET_IFNAME"] = places[rank * len(places) // workers]
    with open(f"/run/netns/{namespace}") as file:
        if ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET):
            raise OSError(f"Could not enter the network namespace {namespace}.")
    return exchange.gloo_spans(rank, workers, meeting, MEGABYTES)


class Exchanger:
    def connect(self, kvstore, rank, megabytes):
        from oarlock_engine.ir.devices import HOST
        from oarlock_engine.optim.flat import FlatLayout
        from oarlock_workers.exchange.connecting import connect_exchange

        layout = FlatLayout({"weight": (exchange.elements_in(megabytes),)}, np.dtype("float32"))
        self._exchange = connect_exchange(kvstore, rank, HOST, layout, frame.SIDE_SECONDS)

    def spans(self, workers):
        own = self._exchange
        return exchange.spans(own.rank, workers, own.gradients, lambda: own.gather(None), lambda: own.pull()[0])

    def carried(self, workers):
        """By this host's links in a step, in their busier direction, as a multiple of the gradients."""
        import psutil

        def counters():
            own.gather(None)
            links = [link for name, link in psutil.net_io_counters(pernic=True).items() if name != "lo"]
            own.gather(None)
            return np.sum([(link.bytes_sent, link.bytes_recv) for link in links], axis=0)

        own = self._exchange
        before = counters()
        for step in range(COUNTED_STEPS):
            own.gradients[:] = own.rank + step
            if not (own.pull()[0] == sum(range(workers)) + workers * step).all():
                raise AssertionError(f"Worker {own.rank} has a wrong sum at step {step}.")
        return float(max(counters() - before)) / COUNTED_STEPS / own.gradients.nbytes


def on_the_cluster(address, method, megabytes, cases):
    """Runs on the first host. For each number of hosts and of workers on each, what the workers' `method` gives."""
    import ray

    from oarlock_workers.exchange.kvstore import KVStoreActor

    ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    actors, results = {}, []
    for hosts, each in cases:
        places = [(host, number) for host in range(hosts) for number in range(each)]
        for host, number in set(places) - set(actors):
            actors[host, number] = ray.remote(num_cpus=0, resources={f"host{host}": 1})(Exchanger).remote()
        workers = [actors[place] for place in places]
        kvstore = KVStoreActor.options(resources={"host0": 1}).remote(len(workers), frame.SIDE_SECONDS)
        connecting = [worker.connect.remote(kvstore, rank, megabytes) for rank, worker in enumerate(workers)]
        ray.get(connecting, timeout=frame.SIDE_SECONDS)
        asked = [getattr(worker, method).remote(len(workers)) for worker in workers]
        results.append(ray.get(asked, timeout=frame.SIDE_SECONDS))
        ray.kill(kvstore)
    return results


class Cluster:
    def __init__(self, hosts):
        self._hosts, self._started = hosts, 0
        self._address = f"{hosts[0].address}:6379"
        paths = os.pathsep.join(filter(None, [str(frame.ROOT / "benchmarks"), os.environ.get("PYTHONPATH")]))
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        for host in hosts:
            # As in docs/deployment.md, which keeps Ray from calling out. Ray's usual patience suits eight nodes better.
            host.environment = {name: value for name, value in host.environment.items() if not name.startswith("RAY_")}
            host.environment |= token | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
            host.environment |= {"PYTHONPATH": paths, "RAY_worker_niceness": "0", "RAY_raylet_start_wait_time_s": "120"}
            (host.home / "ray_bootstrap_config.yaml").write_text("{}\n")

    def grow_to(self, count):
        def start(number):
            host, resources = self._hosts[number], json.dumps({f"host{number}": 100})
            role = f"--address {self._address}" if number else "--head --port 6379 --include-dashboard false"
            options = f"--num-cpus 0 --num-gpus 0 --object-store-memory {2**27} --resources '{resources}'"
            host.start(f"ray start --block {role} --node-ip-address {host.address} {options}", "Ray runtime started")

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(start, range(self._started, count)))
        self._started = count

    def ask(self, *arguments):
        code = f"import json, hosts; print(json.dumps(hosts.on_the_cluster(*{(self._address, *arguments)!r})))"
        said = self._hosts[0].run(shlex.join([sys.executable, "-c", code]), frame.SIDE_SECONDS)
        return json.loads(said.splitlines()[-1])


@contextlib.contextmanager
def shaped(places, gigabits):
    def tc(verb, *rule):
        for namespace, interface in places if gigabits else ():
            command = ["tc", "-n", namespace, "qdisc", verb, "dev", interface, "root", *rule]
            subprocess.run(command, check=True, timeout=30)

    tc("add", "tbf", "rate", f"{gigabits}gbit", "burst", "1mb", "latency", "20ms")
    yield
    tc("delete")


def against_gloo(cluster, first, second):
    places = [(first.namespace, f"to-{second.name}"), (second.namespace, f"to-{first.name}")]
    for link, gigabits in LINKS.items():
        with shaped(places, gigabits):
            taken = cluster.ask("spans", MEGABYTES, [(2, each) for each in WORKERS_ON_EACH])
            for each, own in zip(WORKERS_ON_EACH, map(exchange.milliseconds, taken)):
                gloo = exchange.milliseconds(frame.run_side("PyTorch", gloo_spans, places, copies=2 * each))
                yield row(time_work(each, link), "ms", own, {"gloo": gloo}, "at least gloo's speed", own <= gloo)


def bytes_on_a_link(cluster):
    cases = [(hosts, each) for hosts in HOST_COUNTS for each in WORKERS_ON_EACH]
    for case, carried in zip(cases, map(max, cluster.ask("carried", COUNTED_MEGABYTES, cases))):
        yield row(bytes_work(*case), "x gradients", carried, {}, "at most about 2", carried <= MOST_CARRIED)


def between_hosts():
    sys.path.insert(0, str(frame.ROOT))
    from tests.hosts import network

    if reason := network.why_not_here() or network.why_no_shaping():
        print(f"The part `hosts` is skipped: {reason}.", file=sys.stderr)
        return
    with network.hosts(**{f"host{number}": f"10.0.0.{number + 1}" for number in range(max(HOST_COUNTS))}) as hosts:
        cluster = Cluster(hosts)
        cluster.grow_to(1)
        cluster.grow_to(2)
        yield from against_gloo(cluster, *hosts[:2])
        # Only now, since idle nodes would take their share of the two cores.
        cluster.grow_to(len(hosts))
        yield from bytes_on_a_link(cluster)


if __name__ == "__main__":
    frame.main(__doc__, {"hosts": between_hosts})
