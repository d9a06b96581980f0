"""A script, and whatever it starts, computes on its worker's card."""

import textwrap

import pytest

from tests import simulated_gpu
from tests.scripts.test_scripts import command

pytestmark = pytest.mark.simulated
SCRIPT = """
    import multiprocessing, os, subprocess, sys
    import cupy

    def tell(who):
        import mxnet as mx
        assert mx.nd.ones(1, mx.gpu(1)).asscalar() == 1
        print(who, cupy.cuda.Device().pci_bus_id[5:7], os.environ["CUDA_VISIBLE_DEVICES"], flush=True)

    if __name__ == "__main__" and sys.argv[1:]:
        tell(sys.argv[1])
    elif __name__ == "__main__":
        import mxnet as mx
        assert mx.context.num_gpus() == 2 and mx.runtime.Features().is_enabled("CUDA")
        for method in ("fork", "spawn"):
            child = multiprocessing.get_context(method).Process(target=tell, args=(method,))
            child.start(), child.join()
        again = [sys.executable, __file__]
        subprocess.run([*again, "inheriting"])
        subprocess.run([*again, "copying"], env=dict(os.environ), close_fds=False)
        subprocess.run([*again, "choosing"], env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"})
        os.system(f"CUDA_VISIBLE_DEVICES=1 {' '.join(again)} shell")
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        subprocess.run([sys.executable, "-c", "import cupy; print('plain', cupy.cuda.Device().pci_bus_id[5:7])"])
        tell("itself")
"""


def test_children_of_every_kind_get_the_scripts_card(tmp_path):
    (tmp_path / "cards.py").write_text(textwrap.dedent(SCRIPT))
    environment = simulated_gpu.environment(SIMULATED_GPUS=4, CUDA_VISIBLE_DEVICES=3)
    done = command(tmp_path, "run", "--shards", "2", "--workers", "1", "cards.py", **environment)
    shown = dict.fromkeys(["fork", "spawn", "inheriting", "copying"], " 0,1")
    shown |= {"choosing": " 0", "shell": " 1", "plain": "", "itself": " 0"}
    assert done.stdout.splitlines() == [f"{who} 03{cards}" for who, cards in shown.items()], done.stderr
