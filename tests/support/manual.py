"""The manual's samples, for the tests that run them."""

import re
from pathlib import Path


def samples(page):
    found = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found
