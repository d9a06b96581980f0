from tests.operators.case import Case, given

CASES = [
    Case("LayerNorm", (2, 3, 5), (5,), (5,)),
    Case("LayerNorm", (2, 4, 3), (4,), (4,), axis=1, eps=0.1),
    Case("LayerNorm", (5,), (5,), (5,), axis=0),
    Case("LayerNorm", given([[1, 2, 4], [0, -3, 9]]), given([1, 2, 3]), given([0, 1, 0]), output_mean_var=True),
    Case("InstanceNorm", (2, 3, 5), (3,), (3,)),
    Case("InstanceNorm", (2, 3, 2, 4), (3,), (3,), eps=0.1),
    Case("L2Normalization", (3, 4)),
    *(Case("L2Normalization", (2, 3, 2, 4), mode=mode, eps=0.5) for mode in ("instance", "channel", "spatial")),
    Case("LRN", (2, 6, 2, 3), nsize=3),
    Case("LRN", (2, 6, 2, 3), nsize=5, alpha=0.8, beta=0.6, knorm=1.5),
    Case("LRN", (1, 2, 2, 2), nsize=7, alpha=2),
]
