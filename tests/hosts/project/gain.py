"""A custom operator in a module that only the client's host has."""

import socket
import time
from pathlib import Path

import numpy as np

import oarlock_mx as mx


class NoisyGain(mx.operator.CustomOp):
    def __init__(self):
        print(f"The operator runs on {socket.gethostname()}.")

    def forward(self, is_train, req, in_data, out_data, aux):
        # A test slows a job down through this file, so that it can break it on the way.
        time.sleep(1 if (Path.home() / "slowly").exists() else 0)
        self.gain = 1 + 0.1 * np.random.rand()
        self.assign(out_data[0], req[0], in_data[0] * self.gain)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.gain)


@mx.operator.register("noisy_gain")
class NoisyGainProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return NoisyGain()
