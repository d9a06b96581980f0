"""Which entries of a job's directory are not uploaded, and why."""

import os
import re
from pathlib import Path

import pathspec

IGNORE_FILE = ".oarlockignore"
_PACKAGE_FOLDERS = ("node_modules", "site-packages")
_CODE_SUFFIXES = (".py", ".so", ".dylib", ".pyd")
_SECRET_NAMES = re.compile(
    r"""
    .*\.(pem|key|p12|pfx|jks|keystore|ppk|kdbx|keytab|env|tfvars|tfstate|ovpn)
    | id_(rsa|dsa|ecdsa|ed25519)([._-].*)? | _?netrc | kubeconfig | kaggle\.json | accesskeys\.csv
    | (.*[._-])?(credentials?|creds|secrets?|passwords?|passwd|api[_-]?keys?|service[_-]?account)([._-].*)?
    | (.*[._-])?(access|api|auth|hf|github)[_-]token(\..*)? | token(\.(txt|json|pickle))?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_CONTENT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY"
    rb'|(?i:aws_secret_access_key)"?\s*[=:]\s*"?[\w/+]{20}'
    rb'|"(client_secret|refresh_token)"\s*:\s*"[^"]{8}'
)
_BYTES_LOOKED_AT = 2**16


def is_code(path: Path) -> bool:
    return path.suffix in _CODE_SUFFIXES or ".so" in path.suffixes


class Rules:
    def __init__(self, folder: Path, chosen_by_user: bool) -> None:
        """A folder that was only guessed also keeps back what git ignores, unless that is code."""
        self._folder = folder
        self._own = _patterns(folder / IGNORE_FILE)
        self._gits = _patterns(Path(os.devnull) if chosen_by_user else folder / ".gitignore")

    def is_ignored(self, path: Path) -> bool:
        return self._own.match_file(path.relative_to(self._folder).as_posix() + "/" * os.path.isdir(path))

    def reason(self, path: Path) -> str | None:
        """In words that follow "it"."""
        is_link = path.is_symlink()
        is_folder = path.is_dir() and not is_link
        name = path.relative_to(self._folder).as_posix() + "/" * is_folder
        if (is_ignored := self._own.check_file(name).include) is not None:
            return f"is named in {IGNORE_FILE}" if is_ignored else None
        if path.name.startswith("."):
            return "is hidden"
        if is_folder:
            is_environment = path.name in _PACKAGE_FOLDERS or os.path.exists(path / "pyvenv.cfg")
            return "holds installed packages" if is_environment else None
        if is_link or is_code(path):
            return None
        if _looks_secret(path, name):
            return "looks like a key or a credential"
        return "is named in .gitignore" if self._gits.match_file(name) else None


def _patterns(file: Path) -> pathspec.GitIgnoreSpec:
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines() if file.is_file() else []
    try:
        return pathspec.GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise ValueError(f"{file} has a line that is no pattern: {error}") from None


def _looks_secret(path: Path, name: str) -> bool:
    folders = [part.lower() for part in Path(name).parent.parts]
    is_program = path.suffix in (".sh", ".md", ".ipynb", ".c", ".cc", ".cu", ".h", ".pyx")
    if not is_program and (_SECRET_NAMES.fullmatch(path.name) or {"secrets", "credentials"}.intersection(folders)):
        return True
    with path.open("rb") as file:
        return bool(_SECRET_CONTENT.search(file.read(_BYTES_LOOKED_AT)))
