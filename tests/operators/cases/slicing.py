from tests.operators.case import Case

CASES = [
    Case("_slice_assign", (4, 5), (2, 3), begin=(1, None), end=(3, None), step=(1, -2)).differs(
        "MXNet gives it no gradient"
    ),
    Case("_slice_assign_scalar", (4, 5), scalar=2.5, begin=(1,), end=(3,)).differs("MXNet gives it no gradient"),
    Case("_identity_with_attr_like_rhs", (4, 5), (4, 5)),
    Case("slice", (4, 5), begin=(1, 0), end=(3, -1)),
    Case("slice", (4, 5, 2), begin=(None, 1), end=(None, 9), step=(None, 2)),
    Case("slice", (4, 5), begin=(None, 4), end=(None, 0), step=(-1, -2)),
    Case("crop", (4,), begin=1, end=2),
    Case("slice_axis", (3, 5), axis=1, begin=1, end=4),
    Case("slice_axis", (3, 5, 2), axis=-2, begin=-3, end=None),
    Case("slice_axis", (3, 5), axis=0, begin=0, end=-1),
    Case("slice_like", (4, 5), (2, 3)),
    Case("slice_like", (2, 3, 4, 5), (1, 1, 3, 2), axes=(2, -1)),
    Case("slice_like", (4, 5), (2,), axes=(0,)),
    Case("SliceChannel", (2, 6, 2), num_outputs=3),
    Case("SliceChannel", (2, 3), num_outputs=1),
    Case("split", (2, 4, 3), num_outputs=3, axis=-1, squeeze_axis=True),
    Case("split", (3,), num_outputs=3, axis=0, squeeze_axis=True).differs("MXNet has no shape for the parts"),
    Case("Concat", (2, 1, 3), (2, 3, 3), (2, 2, 3)),
    Case("concat", (2, 3), (2, 1), dim=-1),
    Case("concat", (3,), dim=0),
    Case("stack", (2, 3), (2, 3)),
    Case("stack", (2, 3), (2, 3), (2, 3), axis=-1),
]
