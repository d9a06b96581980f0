from tests.operators.case import Case, given, spread

CERTAIN = given([[0, 1, 0], [0, 0, 1], [1, 0, 0]])

CASES = [
    Case("random_uniform", low=-1, high=3, shape=(2, 3)).random(),
    Case("uniform", shape=4, dtype="float16").random(),
    Case("random_normal", loc=1, scale=2, shape=(2, 3)).random(),
    Case("normal", shape=(3,), dtype="float64").random(),
    Case("random_randint", low=-3, high=9, shape=(2, 3)).random(),
    Case("random_randint", low=2**40, high=2**40 + 1, shape=(2,), dtype="int64"),
    Case("sample_uniform", given([0, 1]), given([1, 5]), shape=(3, 2)).random(),
    Case("sample_uniform", given([[0, 1]], "int32"), given([[1, 5]], "int32")).random(),
    Case("sample_normal", given([0, 1], "float64"), given([1, 5], "float64"), shape=3).random(),
    Case("sample_normal", given([0, 1]), given([1, 5]), dtype="float16").random(),
    Case("shuffle", given([[1, 2], [3, 4], [5, 6]])).random(),
    Case("sample_multinomial", CERTAIN),
    Case("sample_multinomial", CERTAIN, shape=(2, 2), get_prob=True, dtype="float32"),
    Case("sample_multinomial", given([0, 1])),
    Case("sample_multinomial", given([0, 1]), shape=3),
    Case("sample_multinomial", spread((2, 2, 4), 0.1, 0.4), shape=5, get_prob=True).random(),
]
