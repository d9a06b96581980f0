import numpy as np
import pytest

import oarlock_mx as mx


def filled(mx, name, options, shape):
    array = mx.nd.array(np.full(shape, 7))
    mx.random.seed(0)
    mx.init.create(name, **options)(mx.init.InitDesc("layer_weight"), array)
    return array.asnumpy()


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("zeros", {}, (2, 3)),
        ("ones", {}, (2, 3)),
        ("constant", {"value": 0.3}, (2, 3)),
        ("constant", {"value": [1, 2, 3]}, (2, 3)),
        ("lstmbias", {"forget_bias": 2}, (12,)),
        ("lstmbias", {}, (10,)),
        *[("bilinear", {}, (2, 1, side, side)) for side in (1, 2, 3, 4, 5, 6, 7, 8, 16)],
        ("bilinear", {}, (1, 2, 3, 6)),
    ],
    ids=str,
)
def test_fixed_values(agree, name, options, shape):
    agree(filled, name, options, shape)


RANDOM = [
    ("uniform", {}),
    ("normal", {"sigma": 2}),
    ("orthogonal", {"scale": 3, "rand_type": "normal"}),
    ("xavier", {}),
    ("xavier", {"rnd_type": "gaussian", "factor_type": "in", "magnitude": 2}),
    ("xavier", {"factor_type": "out"}),
    ("msraprelu", {}),
    ("msraprelu", {"factor_type": "in", "slope": 1}),
]


@pytest.mark.parametrize(("name", "options"), RANDOM, ids=str)
def test_distributions(mxnet, name, options):
    shape, levels = (200, 50, 3, 2), [0.02, 0.2, 0.5, 0.8, 0.98]
    ours, theirs = filled(mx, name, options, shape), mxnet(filled, name, options, shape)
    np.testing.assert_allclose(ours.std(), theirs.std(), rtol=0.02)
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.06 * theirs.std())


@pytest.mark.parametrize(
    ("name", "options"), [*RANDOM, ("orthogonal", {}), ("zeros", {}), ("constant", {"value": 2}), ("lstmbias", {})]
)
def test_dumps(agree, name, options):
    def dumped(mx, name, options):
        return mx.init.create(name, **options).dumps()

    agree(dumped, name, options)


@pytest.mark.parametrize("described", [True, False])
def test_names_choose_the_same_hooks(agree, described):
    def hooks(mx, described):
        called = []
        kinds = ["weight", "bias", "gamma", "beta", "zero", "one", "bilinear", "loc_bias", "default"]
        overrides = {f"_init_{kind}": lambda self, name, array, kind=kind: called.append(kind) for kind in kinds}
        spy = type("Spy", (mx.init.Initializer,), overrides)()
        names = "a_weight a_bias a_gamma a_beta a_min a_max a_moving_mean a_moving_var a_moving_inv_var a_moving_avg"
        for name in [*names.split(), "upsampling0_weight", "stn_loc_weight", "stn_loc_bias", "other"]:
            spy(mx.init.InitDesc(name) if described else name, mx.nd.array([0]))
        return called

    agree(hooks, described)


def test_a_registered_subclass_as_a_variables_own_initializer(agree):
    def run(mx):
        @mx.init.register
        class Ramp(mx.init.Initializer):
            def __init__(self, slope):
                super().__init__(slope=slope)
                self.slope = slope

            def _init_weight(self, name, array):
                array[:] = self.slope * np.arange(array.size)

        attributes = mx.sym.Variable("fc_bias", init=Ramp(2)).attr_dict()["fc_bias"]
        array = mx.nd.array([7, 7, 7])
        mx.init.Uniform()(mx.init.InitDesc("fc_bias", attributes), array)
        return attributes, array.asnumpy()

    agree(run)


def test_load_and_mixed(agree):
    def run(mx):
        rest = mx.init.Mixed(["b", ".*"], [mx.init.Constant(3), mx.init.One()])
        load = mx.init.Load({"arg:a_bias": mx.nd.array([1, 2]), "aux:mean": mx.nd.array([3, 4])}, rest)
        arrays = {name: mx.nd.array([7, 7]) for name in ("a_bias", "mean", "b_weight", "b_bias", "ab_weight")}
        for name, array in arrays.items():
            load(mx.init.InitDesc(name), array)
        return {name: array.asnumpy() for name, array in arrays.items()}

    agree(run)
