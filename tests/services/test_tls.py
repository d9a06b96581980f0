"""A server with TLS, and what its jobs can learn of the token."""

import pytest
import trustme

import oarlock
from oarlock._connection import Connection
from tests.support.ray_cluster import TOKEN, served

SEARCH = """
import os, psutil
for process in (psutil.Process(), *psutil.Process().parents()):
    # Where the host has user namespaces, a job may not read the server's variables at all.
    print(process.cmdline(), (process.as_dict(["environ"])["environ"] or {}).get("OARLOCK_TOKEN"))
    if "oarlock_services" in process.cmdline():
        break
"""


def test_tls_serves_those_who_trust_it_and_the_token_reaches_no_job_or_log(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/search.py").write_text(SEARCH)
    flags = ("--workers=1", "--device=cpu", f"--tls-cert={tmp_path}/server.pem", f"--tls-key={tmp_path}/server.pem")
    with served(tmp_path / "state", *flags) as (process, address):
        for tls in (None, True, tmp_path / "other.pem"):
            with pytest.raises(oarlock.ServiceError, match=r"No server answers .* TLS"):
                oarlock.connect(address, TOKEN, tls=tls)
        monkeypatch.setenv("OARLOCK_TLS", str(tmp_path / "ca.pem"))
        with oarlock.connect(address, TOKEN) as client:
            job = client.submit_script(tmp_path / "code/search.py", code_dir=tmp_path / "code")
            job.wait(timeout=120, progress=False)
            found = "\n".join(line.text for line in job.logs())
            with pytest.raises(oarlock.JobRefused, match="script"):
                job.resume(epochs=2)
        assert "oarlock_services" in found
        assert TOKEN not in found + process.said()


@pytest.mark.parametrize(
    ("address", "uses_tls"), [("gpus.invalid:1", True), ("[::1]:1", False), ("localhost:1", False)]
)
def test_the_token_leaves_the_host_only_encrypted(address, uses_tls, monkeypatch):
    chosen = []
    monkeypatch.setattr("oarlock._connection._open_channel", lambda address, tls: chosen.append(tls))
    monkeypatch.setattr("oarlock._connection.TrainingStub", lambda channel: None)
    Connection(address, TOKEN)
    assert chosen == [uses_tls]
