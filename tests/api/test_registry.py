import pytest

import oarlock_mx as mx
from oarlock_mx._registry import Registry


class Boat:
    def __init__(self, oars=2):
        self.oars = oars


class Skiff(Boat):
    def __init__(self, seats=1, **kwargs):
        self.name = kwargs.pop("name", None)
        super().__init__(**kwargs)
        self.seats = seats


@pytest.fixture
def boats():
    registry = Registry("boat", Boat)
    assert registry.register(Skiff, "Dinghy") is Skiff
    return registry


@pytest.mark.parametrize(
    "wanted", ['["skiff", {"seats": 3}]', '{"boat": "SKIFF", "seats": 3}', {"boat": "dinghy", "seats": 3}]
)
def test_a_description_carries_options(boats, wanted):
    boat = boats.create(wanted, oars=4)
    assert (type(boat), boat.seats, boat.oars) == (Skiff, 3, 4)


def test_arguments_reach_the_constructor_even_if_its_signature_hides_them(boats):
    assert vars(boats.create("Skiff", 2, name="Ada")) == {"name": "Ada", "oars": 2, "seats": 2}


def test_an_instance_comes_back_but_takes_no_options(boats):
    boat = Boat()
    assert boats.create(boat) is boat
    with pytest.raises(TypeError, match="already built, so it cannot take oars"):
        boats.create(boat, oars=1)


def test_an_unknown_name_lists_the_known_ones(boats):
    with pytest.raises(ValueError, match="no boat called 'yacht'; use one of dinghy, skiff"):
        boats.create("yacht")


def test_an_unknown_option_lists_those_of_the_base_classes_too(boats):
    with pytest.raises(TypeError, match="'skiff' has no option 'sails'; it takes seats, oars"):
        boats.create("skiff", sails=1)


def test_what_is_no_boat_is_refused(boats):
    with pytest.raises(TypeError, match="subclass of Boat"):
        boats.register(int)
    with pytest.raises(TypeError, match="instance of Boat, not 3"):
        boats.create(3)
    with pytest.raises(ValueError, match=r"JSON .* is broken"):
        boats.create('["skiff"')


def test_a_program_can_register_its_own_kind_of_class():
    class Tokenizer:
        def __init__(self, size=1):
            self.size = size

    @mx.registry.get_alias_func(Tokenizer, "tokenizer")("WP")
    @mx.registry.get_register_func(Tokenizer, "tokenizer")
    class WordPiece(Tokenizer):
        pass

    create = mx.registry.get_create_func(Tokenizer, "kind")
    assert mx.registry.get_registry(Tokenizer) == {"wordpiece": WordPiece, "wp": WordPiece}
    made = [create("wp", 2), create(kind="WordPiece", size=2), create('{"kind": "wp", "size": 2}')]
    assert [(type(each), each.size) for each in made] == [(WordPiece, 2)] * 3
    with pytest.raises(AssertionError, match="wordpiece, wp"):
        create("bpe")


def test_mx_registry_shares_the_built_in_registries():
    class Halves(mx.init.Initializer):
        pass

    mx.registry.get_register_func(mx.init.Initializer, "initializer")(Halves, "registered_halves")
    assert isinstance(mx.init.create("registered_halves"), Halves)
    assert mx.registry.get_registry(mx.metric.EvalMetric)["acc"] is mx.metric.Accuracy
