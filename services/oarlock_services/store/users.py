"""The server's users. Their tokens are random and long, so a plain hash of one tells nothing."""

import hashlib
import re
import secrets
import threading

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.store.database import JobStore

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_MOST_USERS = 10_000


def token_hash(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


class Users:
    """All are kept in memory too, since every call looks one up."""

    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._changing = threading.Lock()
        self._load()

    def with_token(self, token: str) -> pb.User | None:
        return self._by_hash.get(token_hash(token))

    def may_write(self, name: str) -> bool:
        user = self._by_name.get(name.casefold())
        return user is not None and not user.read_only

    def listed(self) -> list[pb.User]:
        return list(self._by_name.values())

    def add(self, user: pb.User) -> str:
        """Gives the new token."""
        if not _NAME.fullmatch(user.name):
            raise ValueError(
                f"{user.name[:80]!r} cannot name a user: use at most 64 letters, digits, '_', '-', '.' and '@', "
                "and start with a letter or a digit."
            )
        with self._changing:
            if earlier := self._by_name.get(user.name.casefold()):
                raise ValueError(f"There is a user {earlier.name} already. For a new token, remove and add them again.")
            if len(self._by_name) >= _MOST_USERS:
                raise ValueError(f"A server has at most {_MOST_USERS} users.")
            token = secrets.token_hex(32)
            user.added_at.GetCurrentTime()
            row = user.name.casefold(), token_hash(token), user.SerializeToString()
            self._write("INSERT INTO users VALUES (?, ?, ?)", *row)
        return token

    def update(self, changed: pb.User) -> pb.User:
        with self._changing:
            earlier = self._named(changed.name)
            user = pb.User(name=earlier.name, added_at=earlier.added_at)
            user.read_only, user.max_workers = changed.read_only, changed.max_workers
            self._write("UPDATE users SET user = ? WHERE name = ?", user.SerializeToString(), user.name.casefold())
        return user

    def remove(self, name: str) -> pb.User:
        with self._changing:
            user = self._named(name)
            self._write("DELETE FROM users WHERE name = ?", name.casefold())
        return user

    def _named(self, name: str) -> pb.User:
        if (user := self._by_name.get(name.casefold())) is None:
            raise ValueError(f"There is no user {name[:80]!r}.")
        return user

    def _write(self, statement: str, *values: object) -> None:
        self._store.write(statement, *values)
        self._load()

    def _load(self) -> None:
        rows = self._store.query("SELECT token_hash, user FROM users ORDER BY name")
        self._by_hash = {hashed: pb.User.FromString(user) for hashed, user in rows}
        self._by_name = {user.name.casefold(): user for user in self._by_hash.values()}
        self.worker_limits = {name: user.max_workers for name, user in self._by_name.items() if user.max_workers}
        """By name, in lower case."""
