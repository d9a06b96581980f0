"""Python 2's built-in names, modules and methods, which Python 3 compiles and then fails on."""

import sys
from collections.abc import Collection, Iterator

from oarlock_jobs.porting.findings import Kind, Obstacle
from oarlock_jobs.porting.names import Names, is_guarded
from oarlock_jobs.porting.source import Source, field, text_of

_BUILT_IN = {
    "xrange": "range",
    "unicode": "str",
    "basestring": "str",
    "unichr": "chr",
    "raw_input": "input",
    "execfile": "exec(open(path).read())",
    "StandardError": "Exception",
    "long": "int",
    "file": "open",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
    "cmp": "(a > b) - (a < b)",
    "apply": "function(*args)",
    "buffer": "memoryview",
}
_COMMON_WORDS = ("long", "file", "reduce", "reload", "cmp", "apply", "buffer")
_IN_LIBRARY = {
    "__builtin__": "builtins",
    "BaseHTTPServer": "http.server",
    "commands": "subprocess",
    "ConfigParser": "configparser",
    "copy_reg": "copyreg",
    "cPickle": "pickle",
    "cStringIO": "io.StringIO or io.BytesIO",
    "HTMLParser": "html.parser",
    "httplib": "http.client",
    "md5": "hashlib.md5",
    "Queue": "queue",
    "sets": "set",
    "SimpleHTTPServer": "http.server",
    "SocketServer": "socketserver",
    "StringIO": "io.StringIO or io.BytesIO",
    "thread": "threading",
    "Tkinter": "tkinter",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
    "UserDict": "collections.UserDict",
    "itertools.ifilter": "filter",
    "itertools.imap": "map",
    "itertools.izip": "zip",
    "itertools.izip_longest": "itertools.zip_longest",
    "os.getcwdu": "os.getcwd",
    "sys.maxint": "sys.maxsize",
    "sys.setdefaultencoding": "open(..., encoding=...)",
    **{f"string.{name}": f"string.ascii_{name}" for name in ("letters", "lowercase", "uppercase")},
    **{f"string.{name}": f"str.{name}" for name in ("find", "join", "lower", "maketrans", "replace", "split", "strip")},
    **{"string.atoi": "int", "string.atof": "float"},
    **{f"urllib.{name}": f"urllib.request.{name}" for name in ("urlopen", "urlretrieve")},
    **{f"urllib.{name}": f"urllib.parse.{name}" for name in ("quote", "unquote", "urlencode")},
}
_METHODS = {
    **{f"{prefix}{name}": f".{name}()" for prefix in ("iter", "view") for name in ("items", "keys", "values")},
    "has_key": "`key in mapping`",
}


def _any_of(names: Collection[str]) -> str:
    return "(#any-of? @it {})".format(" ".join(f'"{name}"' for name in names))


def check(source: Source, names: Names, own_modules: Collection[str]) -> Iterator[Obstacle]:
    yield from _built_in_names(source, names)
    yield from _methods(source, names)
    yield from _implicit_relative_imports(source, names)
    for use in names.uses:
        module, *rest = use.meanings[0].split(".")
        # A module is reported where it is imported, and not again at each use.
        name = module if use.is_import and module in _IN_LIBRARY else ".".join([module, *rest[:1]])
        is_import_or_member = use.is_import or "." in name
        if name in _IN_LIBRARY and is_import_or_member and len(use.meanings) == 1:
            is_own = module in own_modules and module not in sys.stdlib_module_names
            if not is_own and not is_guarded(use.node):
                yield source.finding(use.node, Kind.PYTHON_2, f"{name} is gone", f"Use {_IN_LIBRARY[name]}.")


def _built_in_names(source: Source, names: Names) -> Iterator[Obstacle]:
    for node in source.find(f"((identifier) @it {_any_of(_BUILT_IN)})").get("it", ()):
        name, parent = text_of(node), node.parent or node
        is_label = node in (parent.child_by_field_name("attribute"), parent.child_by_field_name("name"))
        if is_label or parent.type in ("dotted_name", "aliased_import") or names.is_bound(node):
            continue
        if not (names.has_star_import and name in _COMMON_WORDS) and not is_guarded(node):
            yield source.finding(node, Kind.PYTHON_2, f"{name} is gone", f"Use {_BUILT_IN[name]}.")


def _methods(source: Source, names: Names) -> Iterator[Obstacle]:
    if not any(name in source.text for name in _METHODS):
        return
    calls = f"(call function: (attribute attribute: (identifier) @it {_any_of(_METHODS)}))"
    for node in source.find(calls).get("it", ()):
        name, call = text_of(node), (node.parent and node.parent.parent) or node
        # `six.iteritems(mapping)` has an argument.
        fits = field(call, "arguments").named_child_count == (name == "has_key")
        if fits and name not in names.defined and not is_guarded(node):
            yield source.finding(node, Kind.PYTHON_2, f"dict.{name} is gone", f"Use {_METHODS[name]}.")


def _implicit_relative_imports(source: Source, names: Names) -> Iterator[Obstacle]:
    """Only notes, since they work if the folder is on `sys.path`, as a script's own is."""
    folder = source.path.parent
    may_be_on_path = source.is_notebook or any(
        sign in source.text for sign in ("__main__", "sys.path", "argparse", "absolute_import")
    )
    if may_be_on_path or not (folder / "__init__.py").exists():
        return
    for use in names.imports:
        module = use.meanings[0].partition(".")[0]
        is_sibling = any((folder / f"{module}{end}").exists() for end in (".py", ".pyx", "/__init__.py"))
        if module not in ("", "mxnet", source.path.stem, *sys.stdlib_module_names) and is_sibling:
            remedy = "Unless its folder is on sys.path, write `from . import name` or `from .name import ...`."
            statement = use.node.parent or use.node
            # 2to3 does not see an extension, so this one outlasts the rest of a project's Python 2.
            kind = Kind.COMPILED if (folder / f"{module}.pyx").exists() else Kind.PYTHON_2
            yield source.finding(statement, kind, f"An implicit relative import of {module}", remedy, False)
