import hashlib
import http.server
import threading

import pytest

from oarlock_mx.gluon import utils

CONTENT = b"some weights"
SHA1 = hashlib.sha1(CONTENT).hexdigest()


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            if self.path == "/silent":
                finished.wait(10)
                return
            self.send_response(404 if self.path == "/absent" else 200)
            self.send_header("Content-Length", str(len(CONTENT) + (self.path == "/cut")))
            self.end_headers()
            self.wfile.write(CONTENT)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    finished = threading.Event()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.url = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        finished.set()
        served.shutdown()


def test_a_file_is_fetched_only_if_it_is_absent_or_differs(server, tmp_path):
    (tmp_path / "file").write_bytes(b"stale")
    for _ in range(2):
        assert utils.download(f"{server.url}/file", tmp_path, sha1_hash=SHA1) == str(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert server.requests == ["/file"]


@pytest.mark.parametrize(
    ("name", "words", "attempts"),
    [("absent", "404", 1), ("cut", "did not come", 2), ("other", "SHA-1", 2), ("silent", "timed out", None)],
)
def test_a_failed_download_leaves_no_file(server, tmp_path, monkeypatch, name, words, attempts):
    if name == "silent":
        monkeypatch.setattr(utils, "_SILENCE_SECONDS", 0.05)
    with pytest.raises(OSError, match=words):
        utils.download(f"{server.url}/{name}", tmp_path, sha1_hash="0" * 40, retries=1)
    assert attempts in (None, len(server.requests))
    assert not list(tmp_path.iterdir())
