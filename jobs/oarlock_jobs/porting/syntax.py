"""Syntax that Python 3 refuses. Python says whether a file compiles, and the tree shows each place that does not."""

import ast
import re
import warnings
from collections.abc import Iterator

from tree_sitter import Node

from oarlock_jobs.porting.findings import Kind, Obstacle
from oarlock_jobs.porting.source import Source, row_of, text_of

_REFUSED = """
(print_statement) @print
(exec_statement) @exec
(except_clause ",") @except
(raise_statement (expression_list)) @raise
"<>" @unequal
((string_start) @backquotes (#eq? @backquotes "`"))
((string_start) @ur (#match? @ur "^[uU][rR]"))
((integer) @long (#match? @long "[lL]$"))
((integer) @octal (#match? @octal "^0+[1-9][0-9]*[lL]?$"))
(parameters (tuple_pattern) @tuple)
(lambda_parameters (tuple_pattern) @tuple)
(default_parameter name: (tuple_pattern) @tuple)
(list_comprehension (for_in_clause ",") @bare_tuple)
((identifier) @keyword (#any-of? @keyword "async" "await"))
(function_definition body: (block (import_from_statement (wildcard_import) @star)))
"""
_MISREAD = """
(print_statement (chevron)) @print
(expression_statement . (identifier) @name . (#eq? @name "print")) @bare_print
(expression_statement (binary_operator left: (call function: (identifier) @name (#eq? @name "print")))) @print
(expression_statement
  (call function: (attribute object: (call function: (identifier) @name (#eq? @name "print"))))) @print
"""
"""Print statements that compile, and then fail or print nothing."""
_ADVICE = {
    "print": ("A print statement", "Write print(...), around all that it prints."),
    "exec": ("An exec statement", "Write exec(code, namespace)."),
    "except": ("`except Error, name`", "Write `except Error as name`."),
    "raise": ("`raise Error, message`", "Write `raise Error(message)`."),
    "unequal": ("The operator <>", "Write !=."),
    "backquotes": ("Backquotes", "Write repr(...)."),
    "ur": ("A ur'' string", "Write r''."),
    "long": ("An integer that ends in L", "Drop the L."),
    "octal": ("An integer that starts with 0", "Write an octal number as 0o755."),
    "tuple": ("A tuple as a parameter", "Take one parameter, and unpack it in the body."),
    "bare_tuple": ("A comprehension over `a, b`", "Put the tuple in brackets."),
    "keyword": ("`async` or `await` as a name", "Rename it: it is a keyword now."),
    "star": ("`import *` in a function", "Move it to the top of the file, or name what it imports."),
    "tabs": ("Indentation that mixes tabs and spaces", "Turn tabs into spaces, as `expand -i -t 8` does."),
}
_STATEMENTS = "(module (_) @it) (block (_) @it) [(elif_clause) (else_clause) (except_clause) (finally_clause)] @it"


def check(source: Source) -> Iterator[Obstacle]:
    errors = {first: error for first, part in zip(source.first_rows, source.parts) if (error := _error_in(part))}
    misread = source.find(_MISREAD) if "print" in source.text else {}
    for node in misread.get("bare_print", ()):
        yield source.finding(node, Kind.PYTHON_2, "A bare print, which prints nothing", "Write print().", False)
    found = [("print", node) for node in misread.get("print", ())]
    if errors:
        found += [(name, node) for name, nodes in source.find(_REFUSED).items() for node in nodes]
        found += [("tabs", node) for node in _ambiguously_indented(source)]
    for name, node in found:
        yield source.finding(node, Kind.PYTHON_2, *_ADVICE[name])
    explained = {row for name, node in found for row in _rows(name, node)}
    for first, error in errors.items():
        row = first + max(getattr(error, "lineno", None) or 1, 1) - 1
        if row not in explained and not (isinstance(error, TabError) and any(name == "tabs" for name, _ in found)):
            message = getattr(error, "msg", None) or str(error) or type(error).__name__
            is_encoding = re.search("codec|encoding", message)
            remedy = "Save it as UTF-8." if is_encoding else "Mend it, and check again: it may hide other findings."
            yield source.finding(row, Kind.SYNTAX, f"Python cannot compile it: {message}", remedy)


def _rows(name: str, node: Node) -> range:
    return range(row_of(node), (row_of(node) if name in ("except", "tabs") else node.end_point[0]) + 1)


def _error_in(code: bytes) -> Exception | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None


def _ambiguously_indented(source: Source) -> Iterator[Node]:
    """Python 2 took a tab for eight columns. Python 3 refuses a line whose depth depends on that."""
    if "\t" not in source.text:
        return
    lines, depths = source.text.split("\n"), [(0, 0)]
    for node in sorted(source.find(_STATEMENTS).get("it", ()), key=lambda node: node.start_byte):
        indent = lines[row_of(node)][: node.start_point[1]]
        if indent.strip() or text_of(node).startswith("#"):
            continue
        wide, narrow = len(indent.expandtabs(8)), len(indent)
        while wide < depths[-1][0]:
            depths.pop()
        is_deeper = wide > depths[-1][0]
        if narrow <= depths[-1][1] if is_deeper else narrow != depths[-1][1]:
            yield node
        if is_deeper:
            depths.append((wide, narrow))
