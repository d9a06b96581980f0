from tests.operators.case import Case, positive


def convolution(data, num_filter, kernel, op="Convolution", num_group=1, no_bias=False, **attributes):
    sides = (num_filter, data[1]) if op == "Convolution" else (data[1], num_filter)
    inputs = [data, (sides[0], sides[1] // num_group, *kernel), *[(num_filter,)] * (not no_bias)]
    return Case(op, *inputs, kernel=kernel, num_filter=num_filter, num_group=num_group, no_bias=no_bias, **attributes)


def batch_norm(data, axis=1, **attributes):
    channels = (data[axis],)
    return Case("BatchNorm", data, channels, channels, channels, positive(channels), axis=axis, **attributes)


def sync_batch_norm(data, **attributes):
    channels = (data[1],)
    key = "_".join([*map(str, data), *attributes])  # MXNet keeps each key's buffers for ever.
    return Case("_contrib_SyncBatchNorm", data, *[channels] * 3, positive(channels), key=key, **attributes)


CASES = [
    Case("FullyConnected", (4, 5), (3, 5), (3,), num_hidden=3),
    Case("FullyConnected", (2, 3, 4), (5, 12), num_hidden=5, no_bias=True),
    Case("FullyConnected", (2, 3, 4), (5, 4), (5,), num_hidden=5, flatten=False),
    convolution((2, 3, 7, 6), 4, (3, 3)),
    convolution((2, 17, 5, 6), 35, (3, 3), pad=(1, 1), workspace=256),
    convolution((3, 4, 9, 8), 6, (3, 2), stride=(2, 3), pad=(2, 0), no_bias=True),
    convolution((2, 4, 9, 9), 6, (3, 3), num_group=2, dilate=(2, 3), pad=(1, 2)),
    convolution((2, 20, 6, 6), 20, (3, 3), num_group=20, stride=(2, 2), pad=(1, 1)),
    convolution((2, 3, 6, 6), 6, (3, 3), num_group=3),
    convolution((2, 64, 4, 4), 16, (1, 1), stride=(2, 2)),
    convolution((2, 3, 9), 4, (3,), stride=(2,), pad=(1,)),
    convolution((2, 2, 4, 5, 4), 3, (2, 3, 2), stride=(1, 2, 1), pad=(1, 0, 1)),
    convolution((2, 3, 4, 5), 4, (3, 3), "Deconvolution"),
    convolution(
        (2, 4, 4, 3), 6, (4, 3), "Deconvolution", num_group=2, stride=(2, 2), pad=(1, 1), adj=(0, 1), no_bias=True
    ),
    convolution(
        (2, 3, 3, 3), 3, (4, 4), "Deconvolution", num_group=3, stride=(2, 2), target_shape=(5, 6), no_bias=True
    ).without_onednn(),
    convolution((2, 3, 5), 2, (3,), "Deconvolution", dilate=(2,), no_bias=True),
    *(
        Case("Pooling", (2, 19, 7, 6), pool_type=pool_type, **geometry).without_onednn()
        for pool_type in ("max", "avg", "sum")
        for geometry in (
            {"kernel": (2, 2), "stride": (2, 2)},
            {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 1)},
            {"kernel": (2, 3), "stride": (2, 2), "pooling_convention": "full"},
            {"kernel": (1, 1), "global_pool": True},
        )
    ),
    Case("Pooling", (2, 3, 6, 6), kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", pooling_convention="full"),
    Case("Pooling", (2, 3, 5, 5), kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False),
    Case("Pooling", (2, 3, 7), kernel=(3,), stride=(2,)),
    Case("Pooling", (2, 3, 7), kernel=(3,), stride=(2,), pooling_convention="same").differs("MXNet 1.9.1 fails on it"),
    Case("Pooling", (1, 2, 4, 5, 4), kernel=(2, 2, 2), stride=(1, 2, 2), pool_type="avg"),
    *(Case("Pooling", positive((2, 2, 5, 5)), kernel=(2, 2), pool_type="lp", p_value=p) for p in (1, 2, 3)),
    sync_batch_norm((4, 3, 5, 5)),
    sync_batch_norm((6, 5), fix_gamma=False, eps=1e-5, momentum=0.7),
    sync_batch_norm((4, 3, 5), fix_gamma=False, use_global_stats=True),
    batch_norm((4, 3, 5, 5)),
    batch_norm((4, 19, 3, 2), fix_gamma=False, eps=1e-5, momentum=0.7),
    batch_norm((6, 5), fix_gamma=False),
    batch_norm((4, 3, 5), axis=-1, fix_gamma=False),
    batch_norm((4, 3, 5, 5), fix_gamma=False, use_global_stats=True),
    batch_norm((4, 3, 5, 5), fix_gamma=False).inference().differs("MXNet's backward assumes a training forward"),
]
