import io
import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock_engine.formats.params import load_params, read_params, save_params, write_params
from oarlock_engine.formats.symbol_json import graph_from_json, graph_to_json
from oarlock_engine.ir.arrays import FLAG_OF_DTYPE
from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import EngineError, FormatError
from tests.support.compare import assert_close

ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.array([7], np.int64)}
SYMBOL = {
    "nodes": [
        {"op": "null", "name": "data", "inputs": []},
        {"op": "Reshape", "name": "rows", "attrs": {"shape": "(-1, 2)"}, "inputs": [[0, 0, 0]]},
    ],
    "heads": [[1, 0, 0]],
}
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | st.sampled_from(["", "null", "Reshape", "shape"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["shape", "op", "x"]), inner),
    max_leaves=4,
)


def bytes_of(contents):
    file = io.BytesIO()
    write_params(file, contents)
    return file.getvalue()


@pytest.mark.parametrize("dtype", FLAG_OF_DTYPE, ids=str)
def test_arrays_come_back(tmp_path, dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    arrays = [values, values.T, values[:, ::2], values[:0]]
    for contents in (arrays, dict(zip(["a", "ü", "", "arg:b"], arrays)), []):
        save_params(tmp_path / "a.params", contents)
        assert_close(load_params(tmp_path / "a.params"), contents, tolerance=0)


def test_a_file_cut_anywhere_is_an_error_that_names_it(tmp_path):
    whole, path = bytes_of(ARRAYS), tmp_path / "cut.params"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match=r"cut\.params is truncated"):
            load_params(path)


def test_any_damaged_byte_gives_all_arrays_or_an_error_that_names_the_file():
    whole = bytes_of(ARRAYS)
    for position in range(len(whole)):
        for byte in (0, 1, 2, 0x61, 0x7F, 0xFF):
            damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
            try:
                contents = read_params(io.BytesIO(damaged), "bad.params")
            except FormatError as error:
                assert str(error).startswith("bad.params ")
            else:
                assert (type(contents), len(contents)) == (dict, 2), (position, byte)


def test_another_kind_of_file_is_told_apart():
    with pytest.raises(FormatError, match=r"page\.html is not an MXNet array file"):
        read_params(io.BytesIO(b"<html><body>404 Not Found</body></html>"), "page.html")


def test_version_1_arrays_load():
    array = struct.pack("<IIqiii2f", 0xF993FAC8, 1, 2, 1, 0, 0, 3, 4)
    file = io.BytesIO(struct.pack("<QQQ", 0x112, 0, 1) + array + struct.pack("<Q", 0))
    assert_close(read_params(file, "old"), [np.float32([3, 4])])


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.params"
    save_params(path, ARRAYS)
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        file.flush()
        assert_close(load_params(path), ARRAYS)
        raise KeyboardInterrupt
    with pytest.raises(EngineError, match="complex128"):
        save_params(path, [np.ones(2), np.ones(2, complex)])
    assert_close(load_params(path), ARRAYS)
    assert list(tmp_path.iterdir()) == [path]


def test_saving_again_keeps_a_link_and_the_files_permissions(tmp_path):
    path, link = tmp_path / "a.params", tmp_path / "latest.params"
    save_params(path, [])
    path.chmod(0o600)
    link.symlink_to(path)
    save_params(link, ARRAYS)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, list(load_params(path))) == (True, 0o600, ["a", "b"])


def test_a_missing_folder_or_a_bad_name_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/a\.params"):
        save_params(tmp_path / "nowhere/a.params", ARRAYS)
    with pytest.raises(TypeError, match="not 3"):
        save_params(tmp_path / "a.params", {3: np.ones(1)})


def test_a_symbol_cut_anywhere_is_an_error_that_names_it():
    text = json.dumps(SYMBOL)
    for length in range(len(text)):
        with pytest.raises(FormatError, match=r"cut\.json is not a symbol file"):
            graph_from_json(text[:length], "cut.json")


@settings(max_examples=300)
@given(st.sampled_from([None, 0, 1]), st.sampled_from(["nodes", "heads", "op", "name", "attrs", "inputs"]), json_values)
def test_a_damaged_symbol_loads_or_gives_an_error_that_names_it(node, key, value):
    document = json.loads(json.dumps(SYMBOL))
    (document if node is None else document["nodes"][node])[key] = value
    try:
        graph = graph_from_json(json.dumps(document), "bad.json")
    except EngineError as error:
        assert "bad.json" in str(error)
    else:
        assert graph_from_json(graph_to_json(graph), "saved").output_names == graph.output_names


def test_an_unknown_operator_is_named_with_its_node_and_file():
    with pytest.raises(EngineError, match=r"net\.json.*Teleport 'rows'"):
        graph_from_json(json.dumps(SYMBOL).replace("Reshape", "Teleport"), "net.json")


@pytest.mark.parametrize("folder", ["cifar_*", "lffd_*", "legacy_*", "sym_resnet152", "sym_squeezenet_v12"])
def test_published_symbols_load_and_hold_the_names_of_their_arrays(real_models, folder):
    (path,) = real_models.glob(f"{folder}/*.json")
    graph = graph_from_json(path.read_bytes(), path.name)
    saved = graph_to_json(graph)
    assert graph_to_json(graph_from_json(saved, "saved")) == saved
    for params in path.parent.glob("*.params"):
        assert set(graph.variables) - {key[4:] for key in load_params(params)} == {"data"}


def test_arrays_from_before_versions_load(real_models):
    arrays = load_params(real_models / "legacy_mxnet/legacy_ndarray.v0")
    assert_close(arrays, [np.arange(128, dtype=np.float32)] * 6)
