from tests.operators.case import Case, indices, positive, spread

SAMPLES, EACH = spread((2, 3, 4), 0.5, 4), positive((2, 3))
COUNTS = indices((2, 3, 4), 5)

CASES = [
    Case("random_pdf_uniform", SAMPLES, spread((2, 3), -2, 0), spread((2, 3), 4, 6)),
    Case("random_pdf_normal", SAMPLES, (2, 3), EACH),
    Case("random_pdf_normal", (2, 3, 2), (2,), positive((2,))),
    Case("random_pdf_normal", (3,), (3,), positive((3,)), is_log=True),
    Case("random_pdf_gamma", SAMPLES, EACH, EACH),
    Case("random_pdf_gamma", SAMPLES, EACH, EACH, is_log=True),
    Case("random_pdf_exponential", SAMPLES, EACH),
    Case("random_pdf_poisson", COUNTS, EACH),
    Case("random_pdf_negative_binomial", COUNTS, EACH, spread((2, 3), 0.2, 0.8)),
    Case("random_pdf_generalized_negative_binomial", COUNTS, EACH, EACH, is_log=True),
    Case("random_pdf_dirichlet", spread((2, 4, 3), 0.1, 0.6), EACH),
    Case("random_pdf_dirichlet", spread((2, 3), 0.1, 0.6), EACH, is_log=True),
    Case("_sample_unique_zipfian", range_max=9, shape=(2, 7)).random(),
]
