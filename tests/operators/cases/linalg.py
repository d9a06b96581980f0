import numpy as np

from tests.operators.case import Case, Draw, positive, spread

SQUARES = (2, 3, 3)
REGULAR = Draw(lambda rng: spread(SQUARES, -0.7, 0.7).make(rng) + np.diag([2, -3, 4]))
DEFINITE = Draw(lambda rng: (noise := rng.uniform(-0.3, 0.3, SQUARES)) + noise.swapaxes(1, 2) + np.diag([2, 4, 6]))
LOWER = Draw(lambda rng: np.tril(DEFINITE.make(rng)))
UPPER = Draw(lambda rng: np.triu(DEFINITE.make(rng)))

CASES = [
    Case("linalg_gemm2", (2, 3), (3, 4)),
    Case("linalg_gemm2", (3, 2, 5, 4), (2, 2, 5, 3), transpose_a=True, transpose_b=True, alpha=0.5, axis=0),
    Case("linalg_gemm", (2, 2, 3), (2, 4, 3), (2, 2, 4), transpose_b=True, alpha=2, beta=-3),
    Case("linalg_syrk", (2, 3, 4), alpha=0.5),
    Case("linalg_syrk", (3, 4), transpose=True),
    Case("linalg_trmm", LOWER, (2, 3, 2), alpha=2),
    Case("linalg_trmm", UPPER, (2, 2, 3), rightside=True, lower=False),
    Case("linalg_trmm", REGULAR, (2, 2, 3), rightside=True, transpose=True),
    Case("linalg_trsm", LOWER, (2, 3, 2), alpha=2, transpose=True),
    Case("linalg_trsm", REGULAR, (2, 2, 3), rightside=True, lower=False),
    Case("linalg_sumlogdiag", positive(SQUARES)),
    Case("linalg_sumlogdiag", positive((2, 2))),
    Case("linalg_extractdiag", SQUARES, offset=-1),
    Case("linalg_makediag", (2, 3), offset=1),
    Case("linalg_extracttrian", SQUARES),
    Case("linalg_extracttrian", (4, 4), offset=1),
    Case("linalg_maketrian", (2, 6), lower=False),
    Case("linalg_maketrian", (3,), offset=-2),
    Case("khatri_rao", (2, 3), (4, 3), (2, 3)).differs("MXNet has no gradient for it"),
    Case("linalg_potrf", DEFINITE).symmetric(),
    Case("linalg_potrf", DEFINITE, lower=False).symmetric(),
    Case("linalg_potri", LOWER),
    Case("linalg_potri", UPPER, lower=False),
    Case("linalg_inverse", REGULAR),
    Case("linalg_det", REGULAR),
    Case("linalg_slogdet", REGULAR),
    Case("linalg_gelqf", (2, 2, 4)),
    Case("_linalg_syevd", DEFINITE).symmetric(),
]
