"""What the names in a file stand for, as far as its imports, plain aliases and `hybrid_forward`'s F tell."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from oarlock_jobs.porting.source import Source, ancestors, field, text_of

EITHER_API = ("mxnet.ndarray", "mxnet.symbol")
_SCOPES = ("function_definition", "lambda", "class_definition", "module")
_COMPREHENSIONS = ("list_comprehension", "set_comprehension", "dictionary_comprehension", "generator_expression")
_BINDINGS = """
[(import_statement) (import_from_statement)] @import
(assignment left: (_) @target)
(augmented_assignment left: (_) @target)
(for_statement left: (_) @target)
(for_in_clause left: (_) @target)
(named_expression name: (_) @target)
(as_pattern_target) @target
(except_clause "," . (identifier) @target)
(parameters (_) @parameter)
(lambda_parameters (_) @parameter)
(function_definition name: (_) @definition)
(class_definition name: (_) @definition)
(global_statement (identifier) @global)
"""
_PROBING = re.compile(r"\b(ImportError|ModuleNotFoundError|AttributeError|NameError)\b")
_ASKS_FIRST = re.compile(
    r"__version__|sys\.version|version_info|(py|python|mx|mxnet|np|numpy)_?ver|\b_?(is_?)?py(thon)?_?[23]|"
    r"\bhasattr\b|\bTYPE_CHECKING\b",
    re.IGNORECASE,
)
_LONGEST_PROBE = 3
_LONGEST_ALIASING = 8


class Use(NamedTuple):
    node: Node
    meanings: tuple[str, ...]
    """The full dotted names that it may have. F has two."""
    is_import: bool = False

    @property
    def call(self) -> Node | None:
        parent = self.node.parent
        return parent if parent and parent.type == "call" and field(parent, "function") == self.node else None


class Names:
    def __init__(self, source: Source) -> None:
        self.imports: list[Use] = []
        self.has_star_import = False
        self.defined: set[str] = set()
        """The names of all its functions, methods and classes."""
        self._source = source
        # A binding is a dotted name, an expression that it is another name for, or None for anything else.
        self._bound: dict[str, dict[int, list[str | Node | None]]] = collections.defaultdict(dict)
        self._set_attributes: list[Node] = []
        found = source.find(_BINDINGS)
        for node in found.get("import", ()):
            self._read_import(node)
        for node in found.get("target", ()):
            self._read_target(node)
        for node in found.get("parameter", ()):
            self._read_parameter(node)
        for node in found.get("definition", ()):
            self.defined.add(text_of(node))
            self._bind(text_of(node), node.parent or node, None)
        for node in found.get("global", ()):
            self._bound[text_of(node)].setdefault(source.root.id, [None])
        self.uses = [*self.imports, *self._dotted_uses()]
        """Imports, and every whole dotted name or call that starts from one."""

    def is_bound(self, identifier: Node) -> bool:
        return bool(self._bindings(identifier))

    def _bind(self, name: str, place: Node, value: str | Node | None) -> None:
        scope = next(_scopes(place), self._source.root)
        self._bound[name].setdefault(scope.id, []).append(value)

    def _read_import(self, statement: Node) -> None:
        origin = statement.child_by_field_name("module_name")
        prefix = f"{_dotted(origin)}." if origin else ""
        if origin:
            self.imports.append(Use(origin, (_dotted(origin),), is_import=True))
        self.has_star_import |= any(child.type == "wildcard_import" for child in statement.children)
        for item in statement.children_by_field_name("name"):
            name, alias = _dotted(field(item, "name")), text_of(item.child_by_field_name("alias"))
            self.imports.append(Use(item, (prefix + name,), is_import=True))
            top = name.partition(".")[0]
            self._bind(alias or top, statement, prefix + (name if alias else top))

    def _read_target(self, target: Node) -> None:
        parent = target.parent or target
        value = parent.child_by_field_name("right") if parent.type == "assignment" else None
        for part in (parts := [target]):
            if part.type == "identifier":
                self._bind(text_of(part), target, value if part is target else None)
            elif part.type == "attribute":
                self._set_attributes.append(part)
            elif part.type != "subscript":
                parts.extend(part.named_children)

    def _read_parameter(self, parameter: Node) -> None:
        name = parameter if parameter.type == "identifier" else next(iter(parameter.named_children), parameter)
        function = next(_scopes(parameter), parameter)
        before = parameter.prev_named_sibling
        is_second = before is not None and before.prev_named_sibling is None
        if is_second and text_of(function.child_by_field_name("name")) == "hybrid_forward":
            is_api = name.type == "identifier" and parameter.type != "list_splat_pattern" and text_of(name) != "self"
        else:
            # Blocks hand F on to their helpers, under that name.
            is_api = text_of(name) == "F" and ("mxnet" in self._source.text or "hybrid_forward" in self._source.text)
        for meaning in EITHER_API if is_api else ():
            self._bind(text_of(name), parameter, meaning)
        if not is_api:
            self._read_target(parameter if parameter.type == "tuple_pattern" else name)

    def _bindings(self, identifier: Node) -> list[str | Node | None]:
        by_scope = self._bound.get(text_of(identifier), {})
        if by_scope.keys() <= {self._source.root.id}:
            # Most names are bound only at the top, and to find a node's parent is slow.
            return by_scope.get(self._source.root.id, [])
        for depth, scope in enumerate(_scopes(identifier)):
            if scope.id in by_scope and (depth == 0 or scope.type != "class_definition"):
                return by_scope[scope.id]
        return []

    def _meanings(self, node: Node, depth: int = 0) -> tuple[str, ...]:
        """Nothing, if any binding of its first name is unknown."""
        attributes = ""
        while node.type == "attribute":
            attributes, node = f".{text_of(field(node, 'attribute'))}{attributes}", node.children[0]
        if node.type != "identifier" or depth > _LONGEST_ALIASING:
            return ()
        meanings: list[str] = []
        for value in self._bindings(node):
            more = (value,) if isinstance(value, str) else self._meanings(value, depth + 1) if value else ()
            if not more:
                return ()
            meanings += more
        return tuple(dict.fromkeys(meaning + attributes for meaning in meanings))

    def _dotted_uses(self) -> Iterator[Use]:
        # What the file sets on a module, it may then use.
        added = tuple(f"{meaning}." for node in self._set_attributes for meaning in self._meanings(node))
        starts = "(attribute object: (identifier) @it) (call function: (identifier) @it) (decorator (identifier) @it)"
        bases = "(class_definition superclasses: (argument_list (identifier) @it))"
        may_be_known = {
            name
            for name, by_scope in self._bound.items()
            for values in by_scope.values()
            if all(isinstance(value, str) or (value and value.type in ("attribute", "identifier")) for value in values)
        }
        for node in self._source.find(starts + bases).get("it", ()):
            if text_of(node) in may_be_known:
                while (parent := node.parent) and parent.type == "attribute":
                    node = parent
                meanings = self._meanings(node)
                if meanings and not any(f"{meaning}.".startswith(added) for meaning in meanings):
                    yield Use(node, meanings)


def _dotted(node: Node) -> str:
    return re.sub(r"[\s\\]", "", text_of(node))


def _scopes(node: Node) -> Iterator[Node]:
    return (each for each in ancestors(node) if each.type in _SCOPES or each.type in _COMPREHENSIONS)


def is_guarded(node: Node) -> bool:
    """The program is ready for it to be missing: it tries it, falls back on it, or first asks which version it has."""
    for outer in ancestors(node):
        if outer.type == "try_statement":
            handlers = [child for child in outer.children if child.type == "except_clause"]
            caught = [" ".join(map(text_of, each.children_by_field_name("value"))) for each in handlers]
            statements = field(outer, "body").named_children
            # Around a whole program, a handler for everything is no sign that this name was thought of.
            is_short = field(outer, "body").end_point[0] - outer.start_point[0] <= _LONGEST_PROBE
            only_imports = all("import" in each.type or each.type == "comment" for each in statements)
            catches_all = any(not each or re.search(r"\bException\b", each) for each in caught)
            if any(map(_PROBING.search, caught)) or (catches_all and (is_short or only_imports)):
                return True
        elif outer.type in ("if_statement", "elif_clause"):
            if _ASKS_FIRST.search(text_of(field(outer, "condition"))):
                return True
        elif outer.type == "conditional_expression" and _ASKS_FIRST.search(text_of(outer)):
            return True
    return False
