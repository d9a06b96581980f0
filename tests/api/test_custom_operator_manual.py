import re
from pathlib import Path

import numpy as np

import oarlock_mx as mx
from tests.support import jobs

PAGE = (Path(__file__).parents[2] / "docs/custom-operators.md").read_text()


def test_the_samples_run_print_what_is_shown_and_train(capsys):
    names = {"__name__": "manual"}
    for sample in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(sample, names)
    assert re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1] in capsys.readouterr().out

    mx.random.seed(0)
    batches, module = mx.io.NDArrayIter(*jobs.rows(100), batch_size=20), mx.mod.Module(names["net"])
    module.fit(batches, num_epoch=5, optimizer_params={"learning_rate": 1.0})
    assert module.score(batches, "accuracy")[0][1] > 0.9
    assert np.allclose(names["values"].asnumpy(), [0.731059, 1.761594])
