"""What old code gets back from NumPy 1 and older Pythons."""

import array
import base64
import collections
import fractions
import inspect
import io
import pickle
import sys
import time
import warnings
from xml.etree import ElementTree

import numba
import numpy as np
import pytest

from oarlock_mx import nd
from oarlock_mx._legacy import restore_removed_names

# The values are NumPy 1.23's.
OLD_NUMPY = {
    "np.reshape(np.arange(4), newshape=(2, 2))": [[0, 1], [2, 3]],
    "np.reshape(a=[[0, 1], [2, 3]], newshape=-1, order='F')": [0, 2, 1, 3],
    "np.percentile([1, 2, 4], 75, interpolation='lower')": 2,
    "np.nanquantile([1, np.NaN, 2], 0.5, interpolation='higher')": 2,
    "np.corrcoef([1, 2, 3], [3, 2, 1], ddof=1)[0, 1]": -1,
    "np.histogram2d([0, 1], [0, 1], bins=1, normed=True)[0]": [[1]],
    "np.lib.arraysetops.union1d([3, 1], [2])": [1, 2, 3],
    "np.lib.arraysetops.in1d([[1, 2]], [2])": [False, True],
    "np.lib.function_base.trapz([1, 3])": 2,
    "np.lib.pad([1], 1, 'constant')": [0, 1, 0],
    "np.linalg.linalg.norm([3, 4])": 5,
    "np.asfarray([1], dtype=np.int).dtype.name": "float64",
    "np.asfarray([1], dtype='float32').dtype.name": "float32",
    "np.msort([[2, 1], [0, 3]])": [[0, 1], [2, 3]],
    "np.cumproduct([2, 3])": [2, 6],
    "np.NINF, np.infty, np.math.factorial(3)": (-np.inf, np.inf, 6),
    "np.fromstring(np.arange(2, dtype='uint8').tostring(), 'uint8')": [0, 1],
    "np.fromstring('1 2', sep=' ')": [1, 2],
    "np.array([[1, 5], [2, 3]]).ptp(axis=1)": [4, 1],
    "np.array([1], 'int16').newbyteorder()": [256],
    "float(np.array([[2.5]])), int(np.array([2.5])), complex(np.ones(1))": (2.5, 2, 1),
    "'%d' % np.ones(1)": "1",
}


@pytest.fixture
def restored():
    with restore_removed_names(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        yield


@pytest.mark.parametrize("expression", OLD_NUMPY)
def test_numpy_1(expression, restored):
    np.testing.assert_equal(np.asarray(eval(expression)), np.asarray(OLD_NUMPY[expression]))


def test_old_module_paths_and_setting_items(restored):
    from numpy.lib.shape_base import tile

    values = tile(0.0, (2, 2))
    values.itemset(1, 5)
    values.itemset((1, 0), 6)
    values[1, 1] = np.array([7.0])
    np.save(file := io.BytesIO(), values, fix_imports=True)
    assert np.load(io.BytesIO(file.getvalue())).tolist() == [[0, 5], [6, 7]]


def test_rows_of_arrays_and_numbers_are_summed_as_objects(restored):
    words, count = np.sum([(nd.array([3]), 1), (nd.array([4]), 2)], axis=0)
    assert (words.asscalar(), count) == (7, 3)
    with pytest.raises(ValueError, match="axis"):
        np.sum([1, 2], axis=1)


def test_python(restored):
    tree = ElementTree.fromstring("<a><b/><b/></a>")
    assert len(tree.getchildren()) == len(tree.getiterator("b")) == 2
    assert inspect.getargspec(lambda a, b=1, **c: 0) == (["a", "b"], None, "c", (1,))
    assert base64.decodestring(base64.encodestring(array.array("B", [65]).tostring())) == b"A"
    assert (fractions.gcd(4, -6), isinstance({}, collections.Mapping), time.clock() > 0) == (-2, True, True)


def test_what_was_wrong_still_is(restored):
    for wrong in (lambda: float(np.ones(2)), lambda: int(np.ones(0)), lambda: np.reshape(1, shape=1, newshape=1)):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(TypeError, match="immutable"):
        np.ndarray.novel = 1


def test_functions_stay_what_libraries_know_them_as():
    reshape, signature = np.reshape, inspect.signature(np.reshape)

    class Foreign:
        def __array_function__(self, function, types, args, kwargs):
            return function

    with restore_removed_names():
        assert np.reshape is reshape is pickle.loads(pickle.dumps(reshape)) is np.reshape(Foreign(), 1)
        assert inspect.signature(np.reshape) == signature
        assert numba.njit(lambda x: np.reshape(x, (2, 1)))(np.ones(2)).shape == (2, 1)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy still converts such an array.")
def test_of_installed_packages_only_those_on_mxnet_convert_one_element(restored, monkeypatch):
    def converter(package, imports):
        monkeypatch.setitem(sys.modules, package, module := type(sys)(package))
        exec(compile(f"{imports}\nconvert = lambda x: float(x)", f"/site-packages/{package}.py", "exec"), vars(module))
        return module.convert

    assert converter("toolkit", "import oarlock_mx as mx")(np.ones(1)) == 1
    for package in ("modern", "oarlock_novel"):
        with pytest.raises(TypeError):
            converter(package, "import numpy")(np.ones(1))


def test_it_can_be_repeated_and_undone():
    def state():
        owners = (np, np.lib, np.ndarray, time, ElementTree.Element, np.reshape.__wrapped__)
        return [dict(vars(each)) for each in owners], np.reshape.__wrapped__.__code__, "numpy.lib.utils" in sys.modules

    before = state()
    with restore_removed_names():
        once = state()
        with restore_removed_names():
            assert state() == once
        assert state() == once
    assert state() == before


def test_a_stored_jobs_fromstring_still_loads():
    assert pickle.loads(b"coarlock_mx._legacy\n_fromstring\n.")(b"\x07", "uint8") == [7]
