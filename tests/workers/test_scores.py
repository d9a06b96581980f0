"""What a model job's metrics say."""

import numpy as np

from tests.support import jobs
from tests.support.training import fit


def test_validation_data_that_is_all_nan_gets_nothing_right(ctx):
    data, labels = jobs.rows(8)
    result = fit(jobs.classifier(), (data, labels), 4, validation=(data * np.nan, labels * 0), metrics=["acc"])
    assert result.validation == {"accuracy": 0}
