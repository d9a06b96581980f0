"""Ray's private parts are used in one file. import-linter cannot hold that, since it sees all of Ray as one module."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = r"ray(\.(exceptions|util\.placement_group|util\.scheduling_strategies|autoscaler\.sdk))?"
PUBLIC_NAME = re.compile(rf"{PUBLIC_MODULES}(\.(?!cluster_utils|experimental|internal)[A-Za-z]\w*)?")


def private_uses(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.append(f"{node.value.id}.{node.attr}")
    private = [name for name in names if name.startswith("ray.") and not PUBLIC_NAME.fullmatch(name)]
    return private + re.findall(r"\b_system_config\b|\b__ray_\w+|\bRAY_[a-z]\w+", source)


def test_only_one_file_uses_them():
    # The contracts keep Ray out of the other packages.
    using = [path.name for path in (ROOT / "workers").rglob("*.py") if private_uses(path.read_text())]
    assert using == ["ray_internals.py"]


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.node",
        "from ray import cluster_utils",
        "from ray.core.generated import gcs_pb2",
        "from ray.autoscaler.v2.sdk import get_cluster_status",
        "ray._raylet.GcsClient()",
        "ray.init(_system_config={})",
        "actor.__ray_call__.remote(print)",
    ],
)
def test_each_kind_of_use_is_seen(source):
    assert private_uses(source)
