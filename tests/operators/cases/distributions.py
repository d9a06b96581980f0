from tests.operators.case import Case, given

PARAMETERS = {
    "exponential": {"lam": 2},
    "gamma": {"alpha": 0.5, "beta": 2},
    "poisson": {"lam": 4},
    "negative_binomial": {"k": 3, "p": 0.4},
    "generalized_negative_binomial": {"mu": 2, "alpha": 0.3},
}
TEMPLATE = given([[1, 2, 3]])

CASES = [Case("_random_uniform_like", TEMPLATE, high=3).random(), Case("_random_normal_like", TEMPLATE, loc=3).random()]
for name, values in PARAMETERS.items():
    CASES += [
        Case(f"random_{name}", shape=(2, 3), **values).random(),
        Case(f"_random_{name}_like", TEMPLATE, **values).random(),
        Case(f"sample_{name}", *(given([value, value]) for value in values.values()), shape=3).random(),
    ]
