"""A Python file or a notebook as a syntax tree, from a parser that reads Python 2 as well as 3."""

import bisect
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_python
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from oarlock_jobs.porting.findings import Kind, Obstacle

_PYTHON = Language(tree_sitter_python.language())
_IPYTHON_LINE = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?(?:%[a-z]|!(?!=))(?:.*\\\n)*.*|\?+[\w.]+|[\w.]+\?+ *)$", re.M)
_BARE_MAGIC = re.compile(r"\A(?:ls|pwd|(?:cd|ls|cat|pip|conda|mkdir) +[\w./~-].*)\s*\Z")
_MAGICS_AROUND_PYTHON = ("%%time", "%%capture", "%%prun")


@dataclasses.dataclass
class Source:
    path: Path
    parts: list[bytes]
    """What Python compiles at one go: the whole file, or each cell."""
    is_notebook: bool = False

    def __post_init__(self) -> None:
        # Names are ASCII, so the encoding matters only to Python, which is given the bytes themselves.
        texts = [b"\n".join(part.splitlines()).decode("utf-8-sig", "replace") + "\n" for part in self.parts]
        self.first_rows = [0, *itertools.accumulate(part.count("\n") for part in texts)]
        self.text = "".join(texts)
        self.root = Parser(_PYTHON).parse(self.text.encode()).root_node

    def find(self, pattern: str) -> dict[str, list[Node]]:
        """The nodes that a tree-sitter query captures, by the captures' names."""
        return QueryCursor(_query(pattern)).captures(self.root)

    def finding(self, where: Node | int, kind: Kind, message: str, remedy: str, is_problem: bool = True) -> Obstacle:
        """`where` is a node, or a row of `text`."""
        row = where if isinstance(where, int) else row_of(where)
        cell = bisect.bisect_right(self.first_rows, row, hi=len(self.parts))
        line = row - self.first_rows[cell - 1] + 1
        return Obstacle(self.path, line, kind, message, remedy, is_problem, cell if self.is_notebook else None)


@functools.cache
def _query(pattern: str) -> Query:
    return Query(_PYTHON, pattern)


def row_of(node: Node) -> int:
    return node.start_point[0]


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def field(node: Node, name: str) -> Node:
    """For a child that the grammar requires. Where the code is broken and lacks it, the node itself."""
    return node.child_by_field_name(name) or node


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def read_source(path: Path) -> Source | Obstacle:
    content = path.read_bytes()
    if path.suffix != ".ipynb":
        if b"\0" in content:
            return Obstacle(path, 1, Kind.SYNTAX, "It has null bytes, as UTF-16 does", "Save it as UTF-8.")
        return Source(path, [content])
    try:
        notebook = json.loads(content)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
        is_python = language.lower().startswith("python")
        return Source(path, [_python_in(cell) if is_python else b"" for cell in cells], is_notebook=True)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        message = f"It is no notebook ({type(error).__name__}: {error})"
        return Obstacle(path, None, Kind.UNREAD, message, "Save it again from Jupyter.")


def _python_in(cell: dict[str, str]) -> bytes:
    code = "".join(cell.get("source", cell.get("input", ""))) if cell["cell_type"] == "code" else ""
    if (start := code.lstrip()).startswith(_MAGICS_AROUND_PYTHON):
        code = code.replace("%%", "%", 1)
    elif start.startswith("%%") or _BARE_MAGIC.match(start):
        code = ""
    return _IPYTHON_LINE.sub(lambda line: f"{line[1]}pass" + "\n" * line[0].count("\n"), code).encode(errors="replace")
