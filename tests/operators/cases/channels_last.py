from tests.operators.case import Case

ONLY_ON_GPU = "MXNet has it only on a GPU; test_channels_last.py compares it with channels first"


def layer(op, data, weight, num_filter, **attributes):
    layout = {3: "NWC", 4: "NHWC", 5: "NDHWC"}[len(data)]
    attributes |= {"kernel": weight[1:-1], "num_filter": num_filter, "no_bias": False, "layout": layout}
    case = Case(op, data, weight, (num_filter,), **attributes)
    return case.without_symbol("MXNet has NWC only for pooling") if layout == "NWC" else case.differs(ONLY_ON_GPU)


CASES = [
    layer("Convolution", (2, 7, 3), (4, 3, 3), 4, stride=(2,)),
    layer("Convolution", (2, 7, 6, 4), (6, 3, 2, 2), 6, num_group=2, pad=(1, 0), dilate=(1, 2)),
    layer("Convolution", (2, 4, 5, 8), (16, 3, 3, 8), 16, pad=(1, 1)),
    layer("Convolution", (2, 4, 5, 8), (3, 1, 1, 8), 3),
    layer("Convolution", (2, 4, 5, 4, 2), (3, 2, 3, 2, 2), 3),
    layer("Deconvolution", (2, 5, 3), (3, 2, 4), 4),
    layer("Deconvolution", (2, 4, 3, 4), (4, 4, 3, 3), 6, num_group=2, stride=(2, 2), pad=(1, 1), adj=(0, 1)),
    Case("Pooling", (2, 7, 3), kernel=(3,), stride=(2,), layout="NWC"),
    Case("Pooling", (2, 7, 6, 3), kernel=(3, 2), stride=(2, 2), pad=(1, 0), layout="NHWC"),
    Case("Pooling", (2, 7, 6, 3), kernel=(3, 2), pool_type="avg", pad=(1, 1), layout="NHWC"),
    Case("Pooling", (2, 4, 5, 3), pool_type="avg", global_pool=True, layout="NHWC"),
    Case("Pooling", (2, 4, 5, 3, 2), kernel=(2, 2, 2), pool_type="lp", p_value=2, layout="NDHWC"),
]
