import math

from oarlock_engine.operators.nn.windows import Windows
from tests.operators.case import Case, positive


def deformable(data, filters, kernel, modulated=False, **attributes):
    geometry = [attributes.get(name, ()) for name in ("stride", "dilate", "pad")]
    counts = Windows.over(data[2:], kernel, *geometry).counts
    samples = attributes.get("num_deformable_group", 1) * math.prod(kernel)
    return Case(
        f"_contrib_{'Modulated' * modulated}DeformableConvolution",
        data,
        (data[0], 2 * samples, *counts),
        *[positive((data[0], samples, *counts))] * modulated,
        (filters, data[1] // attributes.get("num_group", 1), *kernel),
        *[(filters,)] * (not attributes.get("no_bias")),
        kernel=kernel,
        num_filter=filters,
        **attributes,
    )


def geometries(modulated):
    return [
        deformable((2, 3, 5, 6), 4, (3, 3), modulated, pad=(1, 1)),
        deformable((1, 8, 7, 6), 6, (3, 2), modulated, stride=(2, 1), dilate=(1, 2), pad=(0, 2), no_bias=True),
        deformable((3, 12, 4, 5), 4, (2, 2), modulated, num_group=2, num_deformable_group=3),
        deformable((2, 40, 3, 4), 5, (1, 1), modulated, num_deformable_group=2),
    ]


CASES = [*geometries(False), *(case.differs("MXNet has no backward for it on the CPU") for case in geometries(True))]
