"""The manual's two-host set-up, from the manual's own commands, with a client on a third host."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from tests.hosts.network import hosts
from tests.support.ray_cluster import eventually

MANUAL = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
COMMANDS = dict(re.findall(r"```sh\n# On (.*?)\n(.*?)```", MANUAL, re.DOTALL))


class Site:
    def __init__(self, head, other, client):
        self.head, self.other, self.client = head, other, client
        for host in (head, other):
            # One worker on each, whatever this machine has.
            host.environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 1, "GPU": 0}'
        head.run(COMMANDS["the head, once"])
        for name, host in (("ray-token", other), ("token", client), ("server.pem", client)):
            shutil.copy(head.home / name, host.home)
        shutil.copytree(Path(__file__).parent / "project", client.home / "project")
        self.server = head.start(COMMANDS["the head"], until="Serving on")
        self.join()

    def join(self):
        self.node = self.other.start(COMMANDS["the other host"], until="Ray runtime started")
        eventually(lambda: self.ask("workers") == 2)

    def on_client(self, command):
        return self.client.run(f"{COMMANDS['a client']}\ncd project\n{command}")

    def ask(self, *arguments):
        return json.loads(self.on_client(f"python train.py {' '.join(arguments)}"))

    def until(self, job, condition):
        def holds():
            time.sleep(1)
            status = self.ask("status", job)
            assert status["state"] not in ("succeeded", "failed"), self.ask("result", job)["story"]
            return status["state"] == "running" and condition(status)

        eventually(holds, 180)


@pytest.fixture(scope="module")
def site():
    with hosts(head="10.0.0.1", other="10.0.0.2", client="10.0.1.2") as three:
        yield Site(*three)


@pytest.fixture(scope="module")
def on_one_host(site):
    return site.ask("alone")["params"]


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_a_custom_operator_trains_across_hosts_as_on_one(site, on_one_host):
    result = site.ask("result", site.ask("submit"))
    assert {"The operator runs on head.", "The operator runs on other."} <= set(result["log"])
    assert_same_weights(result["params"], on_one_host)


def test_a_script_spreads_over_both_hosts_and_its_files_come_back(site):
    (site.client.home / "project/script.py").write_text(
        "import gain, mxnet as mx, numpy as np\n"
        "net = mx.sym.Custom(mx.sym.FullyConnected(mx.sym.Variable('data'), num_hidden=3), op_type='noisy_gain')\n"
        "module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name='softmax'), context=[mx.gpu(0), mx.gpu(1)])\n"
        "module.fit(mx.io.NDArrayIter(np.ones((8, 4)), np.zeros(8), 4), num_epoch=1)\n"
        "module.save_checkpoint('net', 1)\n"
    )
    said = site.on_client("oarlock submit --workers 2 --output saved script.py")
    assert set(re.findall(r"runs on (\w+)", said)) == {"head", "other"}
    assert (site.client.home / "project/saved/net-0001.params").exists()


@pytest.mark.timeout(600)
def test_an_elastic_job_outlives_a_cut_link_and_grows_again(site, on_one_host):
    brakes = [host.home / "slowly" for host in (site.head, site.other)]
    for brake in brakes:
        brake.touch()
    job = site.ask("submit")
    site.until(job, lambda status: status["workers"] == 2 and status["checkpoint"] > 0)
    site.other.set_link(site.head, "down")
    site.until(job, lambda status: status["workers"] == 1)
    site.other.set_link(site.head, "up")
    # Ray never takes back a node that it has given up. The node ends itself, and is started again.
    site.node.wait(180)
    site.join()
    site.until(job, lambda status: status["workers"] == 2)
    for brake in brakes:
        brake.unlink()
    result = site.ask("result", job)
    assert [line.split()[1] for line in result["story"] if line.startswith("running")] == ["2", "1", "2"]
    assert_same_weights(result["params"], on_one_host)
