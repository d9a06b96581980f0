"""The server's process."""

import contextlib
import gc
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
from oarlock_services.store import state_folder
from oarlock_workers.cluster import local_ray
from oarlock_workers.scripts import working_folder
from oarlock_workers.scripts.interruption import quiet_interrupt

_SECONDS_BETWEEN_LOOKS = 2.0


def main(settings: ServerSettings) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    with open(settings.token_descriptor) as pipe:
        token = pipe.read()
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
        state = Path(settings.state).absolute()
        try:
            cleanup.enter_context(state_folder.locked(state))
            if parent:
                cleanup.callback(shutil.rmtree, state, ignore_errors=True)
                os.environ[working_folder.PARENT_VARIABLE] = str(state)
            own_ray = state_folder.ray_folder(state, state if parent else Path("/tmp"))
            local_ray.prepare_environment(None if settings.ray_address else cleanup.enter_context(own_ray))
            # Only now, since it imports Ray.
            from oarlock_services.server import serving

            address, cluster = cleanup.enter_context(serving(settings, token))
        except StartupError as error:
            tell_parent(error=str(error))
            print(f"Error: {error}", file=sys.stderr)
            return 1
        # After Ray has started, since it installs handlers of its own.
        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        for number in (signal.SIGTERM, signal.SIGINT, *([] if under_nohup else [signal.SIGHUP])):
            signal.signal(number, lambda *_: stopping.set())
        # A full collection over all that has been imported would hold up every call for a tenth of a second.
        gc.freeze()
        logging.info("Serving on %s with %s.", address, cluster.describe())
        tell_parent(address=address)
        while not stopping.wait(_SECONDS_BETWEEN_LOOKS):
            # Nothing would bring it back, and jobs would wait for ever behind a server that looks healthy.
            if not settings.ray_address and not cluster.capacity():
                logging.error("The server's own Ray has died. Start the server again, and model jobs will go on.")
                return 1
    return 0


def _wait_for_close(parent: socket.socket, stopping: threading.Event) -> None:
    with contextlib.suppress(OSError):
        parent.recv(1)
    stopping.set()


if __name__ == "__main__":
    with quiet_interrupt():
        sys.exit(main(ServerSettings(**json.loads(sys.argv[1]))))
