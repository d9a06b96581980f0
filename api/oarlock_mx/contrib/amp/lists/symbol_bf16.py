"""For bfloat16, which is treated as float16 is."""

from oarlock_mx.contrib.amp.lists import symbol_fp16

BF16_FUNCS = symbol_fp16.FP16_FUNCS
BF16_FP32_FUNCS = symbol_fp16.FP16_FP32_FUNCS
BF16_USE_FP32_PARAMS = {"BatchNorm": ["", "gamma", "beta", "moving_mean", "moving_var"]}
WIDEST_TYPE_CASTS = symbol_fp16.WIDEST_TYPE_CASTS
FP32_FUNCS = symbol_fp16.FP32_FUNCS
CONDITIONAL_FP32_FUNCS = symbol_fp16.CONDITIONAL_FP32_FUNCS
LOSS_OUTPUT_FUNCTIONS = symbol_fp16.LOSS_OUTPUT_FUNCTIONS
