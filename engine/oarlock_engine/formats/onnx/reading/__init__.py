"""Reading an ONNX model as a graph and its weights.

loading     the file, checked
tensors     what a name in the model stands for, and building nodes on those
shapes      arithmetic on shapes, which becomes formulas
registry    the functions that read operators
walking     the model, node by node
elementwise, moving, reducing, normalizing, windows, resizing, recurrent    ONNX's operators
patterns    layers that an exporter took apart
"""
