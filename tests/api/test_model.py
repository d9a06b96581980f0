import pytest

import oarlock_mx as mx


def test_a_checkpoint_comes_back(tmp_path, ctx):
    symbol = mx.sym.Flatten(mx.sym.Variable("scope:w"))
    mx.model.save_checkpoint(tmp_path / "net", 7, symbol, {"scope:w": mx.nd.array([1])}, {"mean": mx.nd.array([2])})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net-0007.params", "net-symbol.json"]
    loaded, args, auxs = mx.model.load_checkpoint(tmp_path / "net", 7)
    assert loaded.tojson() == symbol.tojson()
    assert (args["scope:w"].asscalar(), auxs["mean"].asscalar(), args["scope:w"].context) == (1, 2, mx.cpu())


def test_a_checkpoint_needs_neither_symbol_nor_parameters(tmp_path):
    mx.model.save_checkpoint(tmp_path / "net", 0, None, {}, {})
    assert mx.model.load_params(tmp_path / "net", 0) == ({}, {})


@pytest.mark.parametrize("arrays", [[mx.nd.array([1])], {"w": mx.nd.array([1])}])
def test_other_array_files_are_not_taken_for_checkpoints(tmp_path, arrays):
    mx.nd.save(tmp_path / "net-0001.params", arrays)
    with pytest.raises(mx.MXNetError, match=r"net-0001\.params is not a checkpoint"):
        mx.model.load_params(tmp_path / "net", 1)


def test_a_missing_epoch_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"net-0003\.params"):
        mx.model.load_params(tmp_path / "net", 3)
