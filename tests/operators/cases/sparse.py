from tests.operators.case import Case, given, positive

ONLY_SPARSE = "MXNet computes it only on sparse arrays; test_sparse.py compares that"

CASES = [
    Case("cast_storage", (2, 3), stype="default"),
    Case("_sparse_retain", (4, 3), given([0, 2])).differs(ONLY_SPARSE),
    Case("_square_sum", (2, 3), axis=1, keepdims=True).differs(ONLY_SPARSE),
    Case("_contrib_getnnz", given([[0, 1, 2], [0, 0, 3]]), axis=1).differs(ONLY_SPARSE),
    Case("_contrib_SparseEmbedding", given([2, 0, 2]), (4, 3), input_dim=4, output_dim=3).differs(ONLY_SPARSE),
    Case("_scatter_plus_scalar", (2, 3), scalar=2),
    Case("_scatter_minus_scalar", (2, 3), scalar=2),
    Case("_scatter_elemwise_div", (2, 3), positive((2, 3))),
]
