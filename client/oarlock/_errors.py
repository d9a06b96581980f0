"""What the client raises."""


class OarlockError(Exception):
    """The base of the client's exceptions."""


class ServiceError(OarlockError):
    """The server could not be started or reached, or did not accept the token."""


class JobRefused(OarlockError, ValueError):
    """The job is wrong, can never run on this cluster, or is in no state for what was asked; or the token does not
    allow that. Nothing was changed.
    """


class JobNotFound(OarlockError, LookupError):
    """The server has no job or sweep with that id."""


class JobFailed(OarlockError):
    """The job ended without a model. `worker` is the rank at fault, if one was, and `traceback` is that worker's."""

    def __init__(self, message: str, worker: int | None = None, traceback: str = "") -> None:
        super().__init__(message, worker, traceback)
        self.message = message
        self.worker = worker
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.message}\n\n{self.traceback}".rstrip()


class JobCancelled(JobFailed):
    """The job was cancelled."""
