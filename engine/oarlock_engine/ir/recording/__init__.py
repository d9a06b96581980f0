"""Recording a graph's forward pass as ONNX's nodes, with some lengths left free. None of it needs the `onnx` package.

A portable kernel is run on `Value`s, which stand in for arrays, and so needs no second definition. An operator that
ONNX has a node for, or whose kernel cannot be followed, has a translation in its family's `to_onnx` module.

lengths      lengths that are known only when the model runs
recorder     the nodes and constants so far
values       the stand-in for an array, and for `xp`
arithmetic, shaping, indexing    NumPy's functions, as nodes
walking      a graph, node by node
"""
