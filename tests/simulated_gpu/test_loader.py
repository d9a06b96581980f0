"""A DataLoader's workers are forked after CUDA has started, which leaves them no GPU."""

import subprocess
import sys

import pytest

from tests import simulated_gpu

pytestmark = pytest.mark.simulated
SCRIPT = """
import numpy as np, pytest
import oarlock_mx as mx
from oarlock_mx.gluon import data, nn

T = data.vision.transforms
net = nn.Dense(1, weight_initializer="ones")
net.initialize(ctx=mx.gpu())
net.hybridize()
net(mx.nd.ones((2, 12), mx.gpu())).wait_to_read()
steps = T.Compose([T.Resize(2), T.ToTensor(), T.Normalize(0, 0.5)])
steps.hybridize()
images = data.SimpleDataset([0, 255] * 2).transform(lambda grey: steps(mx.nd.full((4, 4, 3), grey, dtype="uint8")))
with mx.gpu():
    for _ in range(2):
        for batch in data.DataLoader(images, 2, num_workers=2, pin_memory=True):
            assert net(batch.as_in_context(mx.gpu())).asnumpy().tolist() == [[0], [24]]

on_the_card = data.ArrayDataset(mx.nd.ones((4, 2), mx.gpu()))
assert [batch.context for batch in data.DataLoader(on_the_card, 4, num_workers=1, thread_pool=True)] == [mx.gpu()]
with pytest.raises(Exception, match="thread_pool=True"):
    list(data.DataLoader(on_the_card, 4, num_workers=1))
"""


def test_workers_feed_a_gpu_that_is_in_use_and_say_why_they_cannot_use_it():
    environment = simulated_gpu.environment(NVIDIA_TF32_OVERRIDE=0)
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
