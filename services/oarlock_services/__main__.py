"""The server's process."""

import contextlib
import json
import logging
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path

from oarlock_services.settings import ServerSettings, StartupError
from oarlock_workers import local_ray


def main(settings: ServerSettings) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # Taken out before Ray starts, so that no job inherits it.
    token = os.environ.pop("OARLOCK_TOKEN", "")
    parent = None if settings.parent_socket is None else socket.socket(fileno=settings.parent_socket)
    stopping = threading.Event()
    if parent:
        parent.set_inheritable(False)
        threading.Thread(target=_wait_for_close, args=(parent, stopping), daemon=True).start()

    def tell_parent(**message: str) -> None:
        if parent:
            with contextlib.suppress(OSError):
                parent.sendall(json.dumps(message).encode() + b"\n")

    with contextlib.ExitStack() as cleanup:
        temp_folder = None
        if parent:
            cleanup.callback(shutil.rmtree, settings.state, ignore_errors=True)
        if not settings.ray_address:
            temp_folder = local_ray.make_temp_folder(Path(settings.state) if parent else Path("/tmp"))
            cleanup.callback(shutil.rmtree, temp_folder, ignore_errors=True)
        local_ray.prepare_environment(temp_folder)
        # Only now, since it imports Ray.
        from oarlock_services.server import serving

        try:
            address, description = cleanup.enter_context(serving(settings, token))
        except StartupError as error:
            tell_parent(error=str(error))
            print(f"Error: {error}", file=sys.stderr)
            return 1
        # After Ray has started, since it installs handlers of its own.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: stopping.set())
        logging.info("Serving on %s with %s.", address, description)
        tell_parent(address=address, description=description)
        stopping.wait()
    return 0


def _wait_for_close(parent: socket.socket, stopping: threading.Event) -> None:
    with contextlib.suppress(OSError):
        parent.recv(1)
    stopping.set()


if __name__ == "__main__":
    sys.exit(main(ServerSettings(**json.loads(sys.argv[1]))))
