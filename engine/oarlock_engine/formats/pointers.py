"""The few lines of text that stand for a large file in a clone made without Git LFS."""

from oarlock_engine.support.errors import FormatError

_START = "version https://git-lfs"


def refuse_lfs_pointer(head: bytes | str, source: str) -> None:
    """`head` is at least the first 24 bytes of the file that errors call `source`."""
    if head[: len(_START)] in ((_START,) if isinstance(head, str) else (_START.encode(),)):
        raise FormatError(
            f"{source} is a Git LFS pointer, and not the file that it stands for. Run `git lfs pull` in its repository."
        )
