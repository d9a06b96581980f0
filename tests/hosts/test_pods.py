"""The commands and probes of the Kubernetes files, with a host for each pod. Kubernetes itself plays no part."""

import shlex
import shutil
from pathlib import Path

import pytest
import trustme
import yaml

from tests.hosts.network import hosts
from tests.support.ray_cluster import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
OBJECTS = {
    found["kind"]: found["spec"]
    for name in ("ray-cluster.yaml", "server.yaml")
    for found in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
}
HEAD, WORKER = OBJECTS["RayCluster"]["headGroupSpec"], OBJECTS["RayCluster"]["workerGroupSpecs"][0]
SERVER = OBJECTS["Deployment"]
SECRET = {"token": "the-services-token", "ray-token": "rays-token"}


def container(pod):
    return pod["template"]["spec"]["containers"][0]


def prepare(host, pod):
    """What the image and Kubernetes provide."""
    (host.home / "ray_bootstrap_config.yaml").write_text("{}")
    host.environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
    for entry in container(pod)["env"]:
        host.environment[entry["name"]] = entry.get("value") or SECRET[entry["valueFrom"]["secretKeyRef"]["key"]]
    with (host.home / ".hosts").open("a") as names:
        names.write("10.0.0.1 oarlock-ray-head-svc\n")


def in_home(command):
    script = shlex.join(command).replace("oarlock-probe", f"python {shlex.quote(str(DEPLOY / 'probe.py'))}")
    return script.replace("/etc/oarlock/", "").replace("/var/lib/oarlock/", "")


def start_ray(host, pod, flags):
    """As KubeRay does."""
    flags += "".join(f" --{name}={value}" for name, value in pod["rayStartParams"].items())
    host.start(f"ray start --block {flags}", until="Ray runtime started")


def passes_probe(host, pod):
    probe = container(pod)["livenessProbe"]
    if "exec" in probe:
        command = in_home(probe["exec"]["command"])
    else:
        command = f"(: < /dev/tcp/{host.address}/{probe['tcpSocket']['port']})"
    return host.run(f"if {command}; then echo passed; fi") == "passed\n"


@pytest.mark.timeout(600)
def test_the_pods_run_a_job_and_the_server_ends_with_its_head():
    with hosts(head="10.0.0.1", worker="10.0.0.2", server="10.0.0.3", client="10.0.0.4") as pods:
        head, worker, server, client = pods
        for host, pod in ((head, HEAD), (worker, WORKER), (server, SERVER)):
            prepare(host, pod)
        server.environment["WORKERS"] = server.environment["WORKERS"].replace("gpu", "cpu")
        authority = trustme.CA()
        issued = authority.issue_cert("oarlock.oarlock.svc", server.address)
        issued.cert_chain_pems[0].write_to_path(server.home / "tls.crt")
        issued.private_key_pem.write_to_path(server.home / "tls.key")
        authority.cert_pem.write_to_path(client.home / "ca.pem")
        assert not passes_probe(server, SERVER)

        start_ray(head, HEAD, "--head")
        serving = server.start(in_home(container(SERVER)["command"]), until="Serving on")
        worker.run("ray health-check --address oarlock-ray-head-svc:6379")
        start_ray(worker, WORKER, "--address=oarlock-ray-head-svc:6379 --num-cpus=2")
        assert (passes_probe(head, HEAD), passes_probe(worker, WORKER), passes_probe(server, SERVER)) == (True,) * 3

        shutil.copytree(Path(__file__).parent / "project", client.home, dirs_exist_ok=True)
        client.environment |= {
            "OARLOCK_ADDRESS": f"{server.address}:7270",
            "OARLOCK_TLS": "ca.pem",
            "OARLOCK_TOKEN": SECRET["token"],
        }
        result = client.run("python train.py result $(python train.py submit | tr -d '\"')")
        assert "The operator runs on worker." in result
        assert "runs on server" not in result

        # Kubernetes then starts it again, and it joins the new head.
        head.lose_power()
        eventually(lambda: serving.poll() is not None, 240)
