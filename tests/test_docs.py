import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_operator_table_is_current():
    table = runpy.run_path(str(ROOT / "docs/operator_table.py"))["table"]
    assert (ROOT / "docs/operators.md").read_text() == table(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_example_trains(tmp_path):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1])
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.9
    assert (tmp_path / "model/model-symbol.json").exists()
