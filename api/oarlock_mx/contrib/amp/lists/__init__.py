"""The operators, by how mixed precision treats them. The lists describe: to change one, pass it to `amp.init`."""

from oarlock_mx.contrib.amp.lists import symbol_bf16, symbol_fp16

__all__ = ["symbol_bf16", "symbol_fp16"]
