"""Running a case. `run_case` uses nothing but the API, so it also runs under real MXNet."""


def run_case(mx, op, arrays, attributes, is_train, with_grad, grad_req="write", backwards=1, heads=(-1, 1)):
    import numpy as np

    space, function = mx.sym._internal if op.startswith("_") else mx.sym, op
    if op.startswith(("_contrib_", "_image_", "_linalg_")) or (op.startswith("_random_") and op.endswith("_like")):
        _, module, function = op.split("_", 2)
        space = getattr(mx.sym, module)
    names = [f"in{index}" for index in range(len(arrays))]
    symbol = getattr(space, function)(*map(mx.sym.Variable, names), name="node", **attributes)
    bound = {name: mx.nd.array(array, dtype=array.dtype) for name, array in zip(names, arrays)}
    arguments, aux = symbol.list_arguments(), symbol.list_auxiliary_states()
    # Gradients start from a value that "write" must replace and "add" must keep.
    grads = {
        name: mx.nd.array(np.ones(array.shape), dtype=array.dtype)
        for name, array, wanted in zip(names, arrays, with_grad)
        if wanted and name in arguments
    }
    executor = symbol.bind(
        mx.current_context(),
        {name: bound[name] for name in arguments},
        grads or None,
        {name: grad_req if name in grads else "null" for name in arguments},
        {name: bound[name] for name in aux},
    )
    mx.random.seed(7)
    outputs = [output.asnumpy() for output in executor.forward(is_train=is_train)]
    rng = np.random.RandomState(1)
    heads = [rng.uniform(*heads, output.shape).astype(output.dtype) for output in outputs]
    for _ in range(backwards if grads else 0):
        executor.backward([mx.nd.array(head, dtype=head.dtype) for head in heads])
    return {
        "output_names": symbol.list_outputs(),
        "outputs": outputs,
        "heads": heads,
        "grads": {name: grad.asnumpy() for name, grad in grads.items()},
        "aux": {name: bound[name].asnumpy() for name in aux},
    }


def run_eagerly(mx, op, arrays, attributes, is_train, with_grad, grad_req="write", backwards=1, heads=(-1, 1)):
    """As `run_case`, through `nd` and autograd."""
    import numpy as np

    from oarlock_engine.ir.registry import OPERATORS
    from oarlock_mx.ndarray.ndarray import invoke

    inputs = {f"in{index}": mx.nd.array(array, dtype=array.dtype) for index, array in enumerate(arrays)}
    counted = {"num_args": len(arrays)} if OPERATORS[op].variadic else {}
    aux = list(inputs)[len(inputs) - len(OPERATORS[op].parse(attributes | counted).aux_names()) :]
    trained = {name: inputs[name] for name, wanted in zip(inputs, with_grad) if wanted and name not in aux}
    for array in trained.values():
        array.attach_grad(grad_req)
        array.grad[:] = 1
    mx.random.seed(7)
    with mx.autograd.record(train_mode=is_train):
        outputs = invoke(op, list(inputs.values()), dict(attributes))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    rng = np.random.RandomState(1)
    heads = [rng.uniform(*heads, output.shape).astype(output.dtype) for output in outputs]
    heads = [mx.nd.array(head, dtype=head.dtype) for head in heads]
    for left in reversed(range(backwards if trained else 0)):
        mx.autograd.backward(outputs, heads, retain_graph=left > 0, train_mode=is_train)
    return {
        "outputs": [output.asnumpy() for output in outputs],
        "grads": {name: array.grad.asnumpy() for name, array in trained.items()},
        "aux": {name: inputs[name].asnumpy() for name in aux},
    }


def arguments_of(case, dtype, with_grad=True):
    """What `run_case` takes after `mx`."""
    wanted = [with_grad and not draw.exact for draw in case.inputs]
    return case.op, case.arrays(dtype), case.attributes, case.is_train, wanted
