def fuse(lowered, kernels):
    pass
