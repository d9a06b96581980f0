from types import SimpleNamespace

from oarlock_workers.actors.output_log import LogPiece
from oarlock_workers.actors.worker import PollResult
from oarlock_workers.group import handle


def test_draining_a_worker_that_keeps_printing_ends_with_what_it_had_printed(monkeypatch):
    log, heard = bytearray(b"0123456789"), []

    def poll(reports_seen, offset, limit, final):
        answer = PollResult([], LogPiece(bytes(log[offset : offset + 4]), offset + 4, len(log)), 0, None)
        log.extend(b"....")
        return answer

    monkeypatch.setattr(handle.ray, "get", lambda answer, timeout: answer)
    actor = SimpleNamespace(poll=SimpleNamespace(remote=poll))
    handle.WorkerHandle(0, actor, SimpleNamespace(sees_inputs=False), 1000, heard.append).drain(1)
    assert "".join(output.text for output in heard) == "0123456789.."
