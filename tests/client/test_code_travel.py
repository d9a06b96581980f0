"""Users' code reaches workers that cannot import it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import zipfile

import numpy as np
import pytest

from oarlock import _code_archive, _left_out
from oarlock_jobs.shipping import arrival
from oarlock_jobs.shipping.archive import unpack

PROJECT = {
    "detector/__init__.py": "",
    "detector/config.py": """
        import detector
        settings = {"gain": 1.0}
        OFFSET = 0.0
    """,
    "detector/late.py": """
        from detector import config
        BONUS = 70.0 + config.OFFSET
    """,
    "detector/layers.py": """
        import detector.config
        import oarlock_mx as mx
        from detector.config import settings

        class Push(mx.operator.CustomOp):
            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                from detector.late import BONUS
                total = settings["gain"] + detector.config.OFFSET + BONUS + float(open("extra.txt").read())
                self.assign(in_grad[0], req[0], -total)

        @mx.operator.register("push")
        class PushProp(mx.operator.CustomOpProp):
            def __init__(self):
                super().__init__(need_top_grad=False)
            def create_operator(self, ctx, shapes, dtypes):
                return Push()
    """,
    "extra.txt": "1000",
}
SUBMIT = """
import sys, numpy as np, oarlock, oarlock_mx as mx
import detector.config, detector.layers
detector.config.settings["gain"] = 2.0
detector.config.OFFSET = 30.0

class Twice(mx.operator.CustomOp):
    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], mx.nd.Custom(out_grad[0], op_type="scale"))

class Scale(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * FACTOR)

@mx.operator.register("scale")
class ScaleProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Scale()

@mx.operator.register("twice")
class TwiceProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Twice()

FACTOR = 2
layer = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1, name="layer")
net = mx.sym.Custom(mx.sym.Custom(layer, op_type="twice"), op_type="push")
with oarlock.connect() as client:
    job = client.submit(net, train=np.ones((2, 1)), batch_size=2, workers=1, optimizer_params={"learning_rate": 1})
    print(job.wait().params["layer_bias"].item())
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(textwrap.dedent(text))


@pytest.mark.parametrize("how", ["script", "notebook"])
def test_operators_arrive_with_the_globals_that_were_set_at_start_up(how, client, tmp_path):
    project = tmp_path / "project"
    write(project, {**PROJECT, "train.py": SUBMIT})
    token = client._connection._metadata[0][1].removeprefix("Bearer ")
    done = subprocess.run(
        [sys.executable, *(["project/train.py"] if how == "script" else ["-c", SUBMIT])],
        cwd=tmp_path if how == "script" else project,
        env={**os.environ, "OARLOCK_ADDRESS": client.address, "OARLOCK_TOKEN": token},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.strip() == str(2 * 1132.0), done.stderr


DUMP = """
import pathlib, pickle, traceback
from oarlock import _code_archive
from oarlock_jobs.shipping import pickling

here, pickles = pathlib.Path(__file__).parent, {}
for case in CASES:
    try:
        pickles[case.__name__] = pickling.dump({"case": case}, here)[0]
    except ValueError as refusal:
        pickles[case.__name__] = f"refused: {refusal}"
(here.parent / "cases.pickle").write_bytes(pickle.dumps(pickles))
with open(here.parent / "code.zip", "wb") as file:
    _code_archive.write_archive(file, here, False)
"""
# Each case is loaded in a process of its own, as a worker would. Forking saves importing everything again.
LOAD = """
import os, pickle, sys, zipfile
import oarlock_mx as mx

zipfile.ZipFile("code.zip").extractall("unpacked")
cases = pickle.load(open("cases.pickle", "rb"))
os.chdir("unpacked")
sys.path.insert(0, os.getcwd())
for name, pickled in cases.items():
    if isinstance(pickled, str):
        print(name, pickled, flush=True)
    elif os.fork():
        os.wait()
    else:
        try:
            objects = pickle.loads(pickled)
            for op_type, prop_class in objects.get("operators", {}).items():
                mx.operator.register(op_type)(prop_class)
            print(name, objects["case"](), flush=True)
        except Exception as error:
            print(name, f"{type(error).__name__}: {error}", flush=True)
        os._exit(0)
"""


def outcomes(root, cases):
    """What each function of project/train.py gives on a worker that has none of the user's files."""
    with (root / "user/project/train.py").open("a") as script:
        script.write(f"\nCASES = [{', '.join(cases)}]\n{DUMP}")
    subprocess.run([sys.executable, "project/train.py"], cwd=root / "user", check=True, timeout=120)
    for name in ("cases.pickle", "code.zip"):
        shutil.move(root / "user" / name, root)
    shutil.rmtree(root / "user")
    printed = subprocess.check_output([sys.executable, "-c", LOAD], cwd=root, text=True, timeout=120)
    return dict(line.split(" ", 1) for line in printed.splitlines())


MODULES = {
    "project/lazy.py": """
        TABLE = None
        def load():
            global TABLE
            TABLE = 2
        def table():
            return TABLE
    """,
    "project/cached.py": """
        import functools, typing
        SCALE = 1
        Metres = typing.NewType("Metres", float)
        @functools.lru_cache(maxsize=7)
        def scale():
            return SCALE
        class Missing:
            def __reduce__(self):
                return "MISSING"
        MISSING = Missing()
        def is_missing(value):
            return value is MISSING
    """,
    "project/kit/__init__.py": "NAME = 'default'",
    "project/kit/config.py": "GAIN = 1",
    "project/kit/anchors.txt": "anchors",
    "project/kit/sibling.py": "",
    "project/kit/unloaded.py": "from .config import GAIN",
    "project/kit/layers.py": """
        import os
        OTHER = 'default'
        def gain():
            from . import config
            return config.GAIN
        def folder():
            return os.path.relpath(os.path.dirname(__file__))
    """,
    "project/bare/config.py": "K = 1",
    "project/lib/on_path.py": "VALUE = 'from lib'",
    "project/appended/colorsys.py": "raise ImportError('shadowed')",
    "elsewhere/far/config.py": "K = 1",
    "project/tools.py": """
        import os, threading
        LOCK, LOG = threading.Lock(), open(os.devnull, "w")
        FILES = {"log": LOG}
        def two():
            with LOCK:
                return 2
        def log(text):
            LOG.write(text)
    """,
    "project/inner.py": """
        import oarlock_mx as mx
        for op_type in ("inner", "by_global", "unused"):
            mx.operator.register(op_type)(type("Prop", (mx.operator.CustomOpProp,), {}))
    """,
    "project/registers.py": """
        import oarlock_mx as mx
        @mx.operator.register("on_import")
        class Prop(mx.operator.CustomOpProp):
            pass
    """,
    "project/train.py": """
        import functools, importlib, importlib.util, os, pkgutil, queue, sys
        HERE = os.path.dirname(__file__)
        sys.path[:0] = [HERE + "/lib", HERE + "/../elsewhere"]
        sys.path.append(HERE + "/appended")
        import bare.config, cached, far.config, inner, kit.config, kit.layers, kit.sibling, lazy, registers, tools
        from kit.layers import folder, gain
        from lazy import table
        from oarlock_mx import _custom

        cached.SCALE = kit.config.GAIN = bare.config.K = far.config.K = 9
        kit.NAME = kit.layers.OTHER = "set"
        spec = importlib.util.spec_from_file_location("unlisted", lazy.__file__)
        unlisted = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(unlisted)
        OP_TYPE, BATCHES, MAIN = "by_global", queue.Queue(), sys.modules["__main__"]

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        class Named:
            def __reduce__(self):
                return "NAMED"
        NAMED = Named()

        def shared_globals(): lazy.load(); return lazy.TABLE, table()
        def module_outside_sys_modules(): unlisted.load(); return unlisted.TABLE, "unlisted" in sys.modules
        def whole_main(): return MAIN.HERE
        def import_of_main(): from __main__ import HERE
        def cache_in_module(): return cached.scale(), cached.scale.cache_info().maxsize
        def cache_in_main(): return fibonacci(80), fibonacci.__name__
        def named_in_module(): return cached.is_missing(cached.MISSING), cached.Metres(2)
        def named_in_main(): return NAMED
        def late_import(): import kit.config; return kit.config.GAIN, kit.NAME
        def late_relative_import(): return gain(), "kit.sibling" in sys.modules
        def late_import_by_string(): return importlib.import_module("kit.config").GAIN
        def late_import_through_unloaded(): from kit.unloaded import GAIN; return GAIN
        def files_of_package():
            return os.path.relpath(kit.__file__), os.path.relpath(*kit.__path__), pkgutil.get_data("kit", "anchors.txt")
        def sent_in_part(): return folder(), eval("__import__('kit.layers').layers.OTHER")
        def packages_without_init(): return bare.config.K, far.config.K
        def late_package_without_init(): from far.config import K; return K
        def search_path(): import colorsys, on_path; return on_path.VALUE
        def named_operators(): return ("inner", OP_TYPE) and sorted(_custom.PROPERTIES)
        def operator_of_late_module(): import registers; return sorted(_custom.PROPERTIES)
        def unrelated_globals(): return tools.two()
        def stand_in_used(): return vars(tools)["log"]("text")
        def stand_in_indexed(): return vars(tools)["FILES"]["log"]
        def unsendable_through_function(): tools.log("text")
        def unsendable_imported_late(): from tools import LOG
        def queue_of_a_thread(): return BATCHES.get()
    """,
}
OUTCOMES = {
    "shared_globals": "(2, 2)",
    "module_outside_sys_modules": "(2, False)",
    "whole_main": "refused: The global 'MAIN' of module __main__ cannot be sent",
    "import_of_main": "refused: The module __main__, which __main__.import_of_main imports, cannot be sent",
    "cache_in_module": "(9, 7)",
    "cache_in_main": "(23416728348467685, 'fibonacci')",
    "named_in_module": "(True, 2)",
    "named_in_main": "refused: The global 'NAMED' of module __main__ cannot be sent",
    "late_import": "(9, 'set')",
    "late_relative_import": "(9, False)",
    "late_import_by_string": "9",
    "late_import_through_unloaded": "9",
    "files_of_package": "('kit/__init__.py', 'kit', b'anchors')",
    "sent_in_part": "('kit', 'default')",
    "packages_without_init": "(9, 9)",
    "late_package_without_init": "9",
    "search_path": "from lib",
    "named_operators": "['by_global', 'inner']",
    "operator_of_late_module": "['on_import']",
    "unrelated_globals": "2",
    "stand_in_used": "RuntimeError: The global 'LOG' of module tools cannot be sent",
    "stand_in_indexed": "RuntimeError: The global 'FILES' of module tools cannot be sent",
    "unsendable_through_function": "refused: The global 'LOG' of module tools cannot be sent",
    "unsendable_imported_late": "refused: The global 'LOG' of module tools cannot be sent",
    "queue_of_a_thread": "refused: The global 'BATCHES' of module __main__ cannot be sent",
}


@pytest.fixture(scope="module")
def arrived(tmp_path_factory):
    root = tmp_path_factory.mktemp("travel")
    write(root / "user", MODULES)
    return outcomes(root, OUTCOMES)


@pytest.mark.parametrize("case", OUTCOMES)
def test_code_behaves_on_a_worker_as_it_did_or_is_refused_by_name(case, arrived):
    assert arrived[case].partition(" to the workers: ")[0] == OUTCOMES[case]


# As Cython's modules do, it imports Python code while it is loaded, and defines a class.
EXTENSION = """
#include <Python.h>
static PyObject *gain;
static PyObject *get_gain(PyObject *module, PyObject *none) { return Py_NewRef(gain); }
static PyMethodDef methods[] = {{"gain", get_gain, METH_NOARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
static PyTypeObject Box = {PyVarObject_HEAD_INIT(0, 0) "nms.fast.Box", sizeof(PyObject), .tp_new = PyType_GenericNew};
static PyTypeObject Short = {PyVarObject_HEAD_INIT(0, 0) "bare.Short", sizeof(PyObject), .tp_new = PyType_GenericNew};
static PyTypeObject Own = {PyVarObject_HEAD_INIT(0, 0) "fast.Own", sizeof(PyObject), .tp_new = PyType_GenericNew};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject *config = PyImport_ImportModule("config");
    if (!config || !(gain = PyObject_GetAttrString(config, "GAIN"))) return 0;
    PyObject *module = PyModule_Create(&definition);
    /* And it goes by the name that it was built under, too. */
    PyDict_SetItemString(PyImport_GetModuleDict(), "bare", module);
    if (PyModule_AddType(module, &Own)) return 0;
    return PyModule_AddType(module, &Box) || PyModule_AddType(module, &Short) ? 0 : module;
}
"""
USES_EXTENSIONS = """
import os, sys
sys.path[:0] = [os.path.dirname(__file__) + "/lib", os.path.dirname(__file__) + "/../elsewhere"]
import config
config.GAIN = 9
import fast, wrapper
from nms.fast import Box, Own, Short, gain

def inside(): return gain(), config.GAIN, Box is sys.modules["nms.fast"].Box
def built_under_another_name(): return Short.__name__
def built_under_a_name_that_is_taken(): return Own.__name__
def outside(): return fast.gain()
def outside_and_late(): import fast
def outside_through_wrapper(): return wrapper.gain()
def outside_but_unused(): return wrapper.SIZE
"""


def test_compiled_extensions_load_from_inside_the_directory_and_are_refused_outside(tmp_path):
    headers = sysconfig.get_path("include")
    if not shutil.which("gcc") or not os.path.exists(f"{headers}/Python.h"):
        pytest.skip("needs gcc and Python's headers")
    user = tmp_path / "user"
    files = {
        "elsewhere/fast.c": EXTENSION,
        "project/lib/config.py": "GAIN = 1",
        "project/lib/nms/__init__.py": "",
        "project/wrapper.py": "from fast import gain\nSIZE = 3",
        "project/train.py": USES_EXTENSIONS,
    }
    write(user, files)
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-I{headers}", "fast.c", "-o", "fast.so"], cwd=user / "elsewhere", check=True
    )
    shutil.copy(user / "elsewhere/fast.so", user / "project/lib/nms")
    refused = ["outside", "outside_and_late", "outside_through_wrapper"]
    renamed = ["built_under_another_name", "built_under_a_name_that_is_taken"]
    arrived = outcomes(tmp_path, [*renamed, "inside", "outside_but_unused", *refused])
    assert [arrived[case] for case in renamed] == ["Short", "Own"]
    assert (arrived["inside"], arrived["outside_but_unused"]) == ("(9, 9, True)", "3")
    for case in refused:
        assert arrived[case].startswith("refused")
        assert "compiled extension fast" in arrived[case] and "code_dir=" in arrived[case]


def test_a_compiled_package_that_pip_put_on_the_python_path_counts_as_installed(tmp_path):
    files = {"vision/__init__.py": "", "vision-1.dist-info/RECORD": "vision/__init__.py,,\nvision/_core.so,,"}
    write(tmp_path / "packages", files | {"plain/__init__.py": "", "plain-1.dist-info/RECORD": "plain/__init__.py,,"})
    program = (
        "import pathlib, plain, vision; from oarlock_jobs.shipping.users_code import UsersCode; "
        "print({'plain', 'vision'} & set(UsersCode(pathlib.Path()).modules))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "packages")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=120) == b"{'plain'}\n"


def archived(folder, chosen_by_user):
    with (folder.parent / "code.zip").open("w+b") as file:
        _code_archive.write_archive(file, folder, chosen_by_user)
        return sorted(set(zipfile.ZipFile(file).namelist()) - {arrival.LEFT_OUT_FILE})


def test_a_guessed_directory_gives_its_code_but_not_its_data_or_secrets(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    large = _code_archive.LARGEST_OTHER_FILE + 1
    sizes = {
        "a.py": 1,
        "nms/cpu.so": large,
        "a.yaml": 1,
        "train.rec": large,
        ".env": 1,
        "env/pyvenv.cfg": 1,
        "env/b.py": 1,
    }
    for name, size in sizes.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(bytes(size))
    assert archived(folder, False) == ["a.py", "a.yaml", "nms/cpu.so"]
    assert archived(folder, True) == ["a.py", "a.yaml", "nms/cpu.so", "train.rec"]
    monkeypatch.setattr(_code_archive, "MOST_BYTES", large)
    with pytest.raises(ValueError, match=r"largest file is nms/cpu\.so\. Pass code_dir="):
        archived(folder, False)


@pytest.mark.parametrize("chosen_by_user", [False, True])
def test_keys_and_ignored_files_stay_behind_and_the_user_is_told(chosen_by_user, tmp_path, capsys):
    kept = ["secrets.py", "tokens.txt", "keypoints.json", "wanted.key", ".config/a.yaml", "logs/kept.txt"]
    secret = ["credentials.json", "conf/Client_Secret_1.json", "id_rsa", "server.pem", "prod.env", "secrets/db.yaml"]
    files = dict.fromkeys([*kept, *secret, "notes.log", "runs/a.py", "private.yaml"], "")
    files |= {"project-1f3.json": '{"key": "-----BEGIN PRIVATE KEY-----"}', ".gitignore": "private.yaml\n*.py"}
    write(tmp_path / "project", files | {".oarlockignore": "*.log\r\nruns/\r\n!wanted.key\r\n!.config/\r\n"})
    assert archived(tmp_path / "project", chosen_by_user) == sorted(kept + ["private.yaml"] * chosen_by_user)
    said = capsys.readouterr().err
    assert said.startswith(f"Uploading {6 + chosen_by_user} files")
    assert "since it looks like a key or a credential: credentials.json" in said


def test_links_stay_links(tmp_path):
    write(tmp_path, {"project/a.txt": "own", "elsewhere/private.txt": "not for upload"})
    targets = {"near": tmp_path / "project/a.txt", "far.txt": "../elsewhere/private.txt", "data": "/datasets/VOC"}
    for name, target in targets.items():
        (tmp_path / "project" / name).symlink_to(target)
    archived(tmp_path / "project", False)
    unpack(tmp_path / "code.zip", tmp_path / "unpacked")
    found = [str((tmp_path / "unpacked" / name).readlink()) for name in targets]
    assert found == ["a.txt", str(tmp_path / "elsewhere/private.txt"), "/datasets/VOC"]


def explanation(read, name):
    try:
        try:
            read(name)
        except FileNotFoundError as error:
            raise RuntimeError("The source failed.") from error
    except RuntimeError as error:
        return arrival.explain_missing(error)


def test_a_file_that_was_left_out_is_explained_when_it_is_missed(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    write(folder, {"a.txt": "1" * 8, "b.txt": "1" * 8, "big table.txt": "1" * 11, ".key": "", "deep/er/c.txt": ""})
    (folder / "api_key.txt").touch()
    for limit, value in {"LARGEST_OTHER_FILE": 10, "MOST_OTHER_BYTES": 10, "MOST_ENTRIES": 7}.items():
        monkeypatch.setattr(_code_archive, limit, value)
    with pytest.warns(UserWarning, match="over 7 entries"):
        assert archived(folder, False) == ["a.txt"]
    zipfile.ZipFile(tmp_path / "code.zip").extractall(tmp_path / "unpacked")
    monkeypatch.chdir(tmp_path / "unpacked")
    reasons = {
        "big table.txt": "it is over",
        "b.txt": "it came after",
        ".key": "it is hidden",
        "api_key.txt": "it looks like a key",
        "deep/er/c.txt": "its folder 'deep/er' was cut short",
    }
    for name, reason in reasons.items():
        for read, path in ((open, name), (open, tmp_path / "unpacked" / name), (np.loadtxt, f"./{name}")):
            sentence = explanation(read, path)
            assert sentence.startswith(f"{name!r} was left out of the job's upload, because {reason}")
            assert ("code_dir=" in sentence or ".oarlockignore" in sentence) and "absolute path" in sentence
    assert explanation(open, "never_there.txt") == explanation(open, "../b.txt") == ""
    assert arrival.explain_missing(ValueError("b.txt")) == ""
    monkeypatch.chdir(tmp_path)
    assert explanation(open, "b.txt") == ""


@pytest.mark.parametrize("judged", ["a.txt", "b.txt", "c", "z.txt"])
@pytest.mark.parametrize("is_before", [True, False])
def test_what_is_deleted_while_the_folder_is_packed_is_passed_over(judged, is_before, tmp_path, monkeypatch):
    (folder := tmp_path / "code" / "c").mkdir(parents=True)
    for name in ("a.txt", "b.txt", "c/inner.txt", "z.txt"):
        (folder.parent / name).write_text(name)
    (link := folder.parent / "link").symlink_to("a.txt")
    reason = _left_out.Rules.reason

    def delete(path):
        if path.name == judged:
            shutil.rmtree(folder)
            (folder.parent / "b.txt").unlink()
            link.unlink()

    def reason_beside_a_deletion(rules, path):
        if is_before:
            delete(path)
        found = reason(rules, path)
        if not is_before:
            delete(path)
        return found

    monkeypatch.setattr(_left_out.Rules, "reason", reason_beside_a_deletion)
    with open(tmp_path / "code.zip", "wb") as file:
        _code_archive.write_archive(file, folder.parent, chosen_by_user=True)
    assert zipfile.ZipFile(tmp_path / "code.zip").namelist() == ["a.txt", "z.txt"]
