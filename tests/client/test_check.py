"""`oarlock check`. In the samples, a line that is to be reported ends in a comment with words of its message."""

import json
import os
import re
import textwrap

import pytest
from click.testing import CliRunner

import oarlock_mx as mx
from oarlock._cli import main
from oarlock_jobs.porting.lookup import look_up

PYTHON_2 = """
    import cPickle, os  #! cPickle
    import sys, urllib
    from itertools import izip, chain  #! izip
    print "a", os.sep  #! print statement
    print >>sys.stderr, "b"  #! print statement
    print("fine")
    print ("%d") % 3  #! print statement
    print  #! bare print
    text = "print 'not code'; xrange(3) <> 0777"
    try:
        exec "x = 1"  #! exec
    except ValueError, error:  #! except
        raise KeyError, "no"  #! raise
    a = 1 <> 2  #! <>
    b = `a`  #! Backquotes
    c = 0755  #! starts with 0
    d = 10L  #! ends in L
    e = ur"x"  #! ur''
    f = lambda (x, y): x  #! tuple as a parameter
    g = [x for x in 1, 2]  #! comprehension
    h = dict(async=True, zero=00, small=0.5, mode=0o755)  #! async
    for i in xrange(3):  #! xrange
        h.iteritems()  #! iteritems
    h.has_key(1)  #! has_key
    urllib.urlretrieve(text)  #! urlretrieve
    cPickle.loads(text)
    def opened(file, long=0):
        return file.read(long), dict(unicode=1).unicode
    file("x")  #! file is gone
"""
PORTABLE = """
    import sys, six
    import numpy as np
    import mxnet as mx
    import torch.nn.functional as F
    from functools import reduce
    from mxnet import np as mxnp
    from . import cPickle
    try:
        import Queue as queue
        text = unicode
    except (ImportError, NameError):
        import queue
    if sys.version_info[0] == 2:
        kinds = basestring
    if hasattr(mx.nd, "novel"):
        mx.nd.novel()
    mx.nd.mine = print
    mx.nd.mine(F.novel(1), six.iteritems({}), reduce(max, [1]))
    isinstance(1, (mxnp.ndarray, mx.nd.sparse.CSRNDArray))
    def shadowed(mx, F):
        return mx.novel(), F.T, F.tolist(), [np.novel for np in mx]
    np.int, np.float, np.NaN, np.lib.arraysetops.unique, np.lib.pad, np.float32.max
    np.reshape(1, newshape=1), np.percentile([1], 5, interpolation="lower"), np.vstack([x for x in "a"])
    async def fetch(job):
        print(*job, await job, sep="")
"""
MXNET = """
    import mxnet
    import mxnet as mx
    import mxnet.novel_module  #! lacks mxnet.novel_module
    import mxnet.ndarray as nd
    from mxnet import gluon, novel_name  #! lacks mxnet.novel_name
    from mxnet.gluon import nn as layers
    import horovod.mxnet as hvd
    contrib = mx.sym.contrib
    contrib.Novel(contrib.MultiBoxPrior(1))  #! lacks mxnet.sym.contrib.Novel
    nd.novel(mxnet.nd.ones(3).sum())  #! lacks mxnet.ndarray.novel
    layers.Novel(layers.Dense(3))  #! lacks mxnet.gluon.nn.Novel
    mx.rtc.CudaModule("")  #! lacks mxnet.rtc.CudaModule
    hvd.novel(hvd.rank())  #! lacks horovod.mxnet.novel
    class Net(gluon.HybridBlock):
        def hybrid_forward(self, G, x):
            x = G.contrib.novel(x)  #! contrib.novel
            return G.relu(helper(G, x.novel))
    def helper(F, x):
        return F.novel(F.Custom(x, op_type="mine"))  #! novel
    try:
        a = 1
        b = 2
        c = 3
        mx.novel()  #! lacks mxnet.novel
    except Exception:
        pass
"""
REMOVED = """
    import numpy, yaml
    from numpy import find_common_type, asscalar  #! find_common_type
    from scipy import misc
    numpy.cast["f"](1)  #! numpy.cast
    numpy.histogram([1], normed=True)  #! normed=
    numpy.array([1], copy=False)  #! copy=False
    numpy.vstack(row for row in [])  #! only a sequence
    misc.imresize(1)  #! imresize
    yaml.load(open("x"))  #! Loader
    yaml.load(open("x"), yaml.SafeLoader)
    open("x", "rU")  #! mode U
"""


def check(*words, status=None):
    done = CliRunner().invoke(main, ["check", *map(str, words)], catch_exceptions=False)
    assert status in (None, done.exit_code), done.output
    return done


def findings(folder, status=None):
    return json.loads(check(folder, "--json", status=status).stdout)["findings"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def places(folder, found):
    return [(os.path.relpath(each["path"], folder), each["line"], each["severity"]) for each in found]


@pytest.mark.parametrize(
    "sample", [PYTHON_2, PORTABLE, MXNET, REMOVED], ids=["python2", "portable", "mxnet", "removed"]
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\r")], ids=["unix", "bom", "latin"]
)
def test_every_marked_line_is_reported_and_no_other(sample, encoding, newline, tmp_path):
    lines = [f"# coding: {encoding.removesuffix('-sig')}", "name = 'café'", *textwrap.dedent(sample).splitlines()]
    expected = {number: line.partition("#! ")[2] for number, line in enumerate(lines, 1) if "#! " in line}
    found = findings(write(tmp_path, {"train.py": newline.join(lines).encode(encoding)}), int(bool(expected)))
    assert [each["line"] for each in found] == list(expected), found
    assert [each for each in found if expected[each["line"]] not in each["message"] or not each["remedy"]] == []


def test_nothing_of_the_project_is_run(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    write(tmp_path, {"a.py": f"import b\nfrom numpy.f2py import __main__\n{touch}", "b.py": touch, "setup.py": touch})
    check(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_names_are_asked_of_the_api(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "import mxnet as mx\nmx.nd.just_added()"})
    check(tmp_path, status=1)
    monkeypatch.setattr(mx.nd, "just_added", print, raising=False)
    look_up.cache_clear()
    check(tmp_path, status=0)
    look_up.cache_clear()


def test_other_errors_of_syntax_are_given_in_pythons_words(tmp_path):
    files = {
        "broken.py": "x = 1\ny = (\n",
        "tabs.py": b"if 1:\n        a = 1\n\tb = 2\n        c = 3\n\td = 4\n",
        "only_tabs.py": b"if 1:\n\tif 2:\n\t\tprint 3\n\tb = [\n    1]\n",
        "wide.py": "x = 1\n".encode("utf-16"),
        "gbk.py": "x = 1\ny = '模型'\n".encode("gbk"),
        "empty.py": "",
    }
    found = findings(write(tmp_path, files), 1)
    expected = [("broken.py", 2), ("gbk.py", 2), ("only_tabs.py", 3), ("tabs.py", 3), ("tabs.py", 5), ("wide.py", 1)]
    assert [place[:2] for place in places(tmp_path, found)] == expected
    assert "never closed" in found[0]["message"]
    assert found[1]["remedy"] == found[-1]["remedy"] == "Save it as UTF-8."


def test_deep_nesting_is_no_crash(tmp_path):
    (found,) = findings(write(tmp_path, {"deep.py": "[" * 3000 + "a" + "]" * 3000 + " = 1"}), 1)
    assert found["kind"] == "syntax"


def test_implicit_relative_imports_are_noted_only_in_a_python_2_project(tmp_path):
    write(tmp_path, {"lib/__init__.py": "import os\nfrom boxes import iou\n", "lib/boxes.py": ""})
    assert findings(tmp_path, 0) == []
    found = findings(write(tmp_path, {"train.py": "print 1"}), 1)
    assert places(tmp_path, found) == [("lib/__init__.py", 2, "note"), ("train.py", 1, "problem")]


def test_an_implicit_relative_import_of_an_extension_is_still_noted_after_2to3(tmp_path):
    write(tmp_path, {"bbox/__init__.py": "", "bbox/bbox.pyx": "", "bbox/transform.py": "from bbox import iou\n"})
    assert ("bbox/transform.py", 1, "note") in places(tmp_path, findings(tmp_path, 0))


def test_a_notebook_is_reported_by_cell(tmp_path):
    cells = [
        ("markdown", "print 'prose'"),
        ("code", "%matplotlib inline\n!pip install \\\n  x\nimport mxnet as mx\nmx.nd.ones?\nfiles = !ls"),
        ("code", "%%bash\nfor a in b; do c; done"),
        ("code", "%%time\nx = 1\nmx.nd.novel()"),
        ("code", "from __future__ import division\nprint x"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]}
    found = findings(write(tmp_path, {"a.ipynb": json.dumps(notebook), "b.ipynb": "[1]"}), 1)
    summary = [(each["cell"], each["line"], each["kind"]) for each in found]
    assert summary == [(4, 3, "mxnet"), (5, 2, "python2"), (None, None, "unread")]


def test_symbol_files(tmp_path):
    text = mx.sym.softmax(mx.sym.Activation(mx.sym.var("x"), act_type="relu")).tojson()
    files = {
        "fine-symbol.json": text.encode("utf-8-sig"),
        "custom-symbol.json": text.replace('"Activation"', '"Custom"'),
        "lfs-symbol.json": "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 9\n",
        "new-symbol.json": text.replace('"softmax"', '"_contrib_Novel"'),
        "option-symbol.json": text.replace('"relu"', '"novel"'),
        "settings.json": "{",
    }
    lfs, new, option = findings(write(tmp_path, files), 1)
    assert "LFS" in lfs["message"]
    assert (new["line"], new["message"]) == (5, "Oarlock lacks the operator _contrib_Novel")
    assert "act_type=novel" in option["message"]


def test_compiled_code(tmp_path):
    files = {
        "focal.cc": "\nMXNET_REGISTER_OP_PROPERTY(_contrib_FocalLoss, Prop)",
        "generated.c": '/* Generated by Cython 0.29 */\n#include "Python.h"',
        "nms.cpython-27m-x86_64-linux-gnu.so": "",
        "nms.cu": "\n\n__global__ void nms() {}",
        "nms.pyx": "cimport numpy as np\n# np.int_t\ncdef np.int_t a\ncdef np.float32_t b\ncdef np.int64_t c",
        "novel.cc": "/* old\nNNVM_REGISTER_OP(Old)\n*/\nNNVM_REGISTER_OP(Novel)\nNNVM_REGISTER_OP(_backward_Novel)",
        "novel.cu": "namespace mxnet {\n__global__ void f() {}\nNNVM_REGISTER_OP(Novel)\n}",
        "plain.cpp": "int main() {}",
        "wrapper.cpp": "#include <pybind11/pybind11.h>",
    }
    assert places(tmp_path, findings(write(tmp_path, files), 1)) == [
        ("focal.cc", 2, "note"),
        ("nms.cpython-27m-x86_64-linux-gnu.so", None, "note"),
        ("nms.cu", 3, "note"),
        ("nms.pyx", 1, "note"),
        ("nms.pyx", 3, "problem"),
        ("novel.cc", 4, "problem"),
        ("wrapper.cpp", 1, "note"),
    ]
    check(tmp_path / "focal.cc", status=0)


def test_links_environments_and_ignored_folders(tmp_path):
    old = ["a.py", ".git/a.py", "env/a.py", "old/a.py", "fork/python/mxnet/libinfo.py", "../outside/b.py"]
    project = write(
        tmp_path / "project", dict.fromkeys(old, "print 1") | {"env/pyvenv.cfg": "", ".oarlockignore": "old/"}
    )
    links = {"again.py": "a.py", "loop": ".", "self.py": "self.py", "gone.py": "nothing", "data": "../outside"}
    for name, target in (links | {"b.py": "../outside/b.py"}).items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe.py")
    expected = [("a.py", 1, "problem"), ("b.py", 1, "problem"), ("data", None, "note"), ("fork", None, "note")]
    assert places(project, findings(project, 1)) == expected


def test_the_report_for_people(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"a\x1b[2J.py": "print 1\nprint 2", "b.pyx": ""}))
    assert re.fullmatch(
        r"Note \(compiled\): Build .*\n  b.pyx:1: A Cython extension\n\n"
        r"Problem \(python2\): Write print.*\n(  a\\x1b\[2J.py:[12]: A print statement\n){2}\n"
        r"Read 2 files: 2 problems, 1 note.\n",
        check(status=1).stdout,
    )


@pytest.mark.parametrize(("name", "words"), [("missing", "There is no folder"), ("", "has no Python")])
def test_nothing_to_check_is_refused(name, words, tmp_path):
    done = check(tmp_path / name, "--json", status=3)
    assert words in done.stderr
    assert done.stdout == ""
