import numpy as np
import pytest


def fit(mx, optimizer, options):
    rng = np.random.RandomState(0)
    net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False, name="norm"), act_type="tanh")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="scores"), name="softmax")
    batches = mx.io.NDArrayIter(rng.randn(24, 2, 5, 5), rng.randint(0, 3, 24), batch_size=8)
    start = {"conv_weight": mx.nd.array(rng.randn(4, 2, 3, 3)), "scores_weight": mx.nd.array(rng.randn(3, 36) / 9)}
    module, seen = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)], fixed_param_names=["norm_beta"]), []
    module.fit(
        batches,
        batches,
        ["acc", "ce"],
        optimizer=optimizer,
        optimizer_params=options,
        arg_params=start,
        allow_missing=True,
        num_epoch=2,
        batch_end_callback=lambda param: seen.append((param.epoch, param.nbatch, float(param.eval_metric.get()[1][1]))),
    )
    params = {name: array.asnumpy() for group in module.get_params() for name, array in sorted(group.items())}
    return params, seen, module.predict(batches).asnumpy(), module.output_shapes


@pytest.mark.parametrize(("optimizer", "options"), [("sgd", {"momentum": 0.9, "wd": 0.01}), ("rmsprop", {})])
def test_fit_on_two_contexts_matches(optimizer, options, agree):
    agree(fit, optimizer, options, tolerance=1e-4)


def own_module(mx, store):
    """The steps of a module class that a program wrote itself, over batches of changing size."""
    rng = np.random.RandomState(0)
    net = mx.sym.BatchNorm(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=3, name="layer"), name="norm")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="scores"), name="softmax")
    shapes, _, aux_shapes = net.infer_shape(data=(4, 5))
    names = net.list_arguments()[1:-1]
    params = {name: mx.nd.array(rng.randn(*shape)) for name, shape in zip(names, shapes[1:])}
    aux = {name: mx.nd.ones(shape) for name, shape in zip(net.list_auxiliary_states(), aux_shapes)}

    def described(rows):
        given = [("data", (rows, 5))], [("softmax_label", (rows,))]
        return mx.mod.base_module._parse_data_desc(["data"], ["softmax_label"], *given)

    group = mx.mod.executor_group.DataParallelExecutorGroup(
        net, [mx.cpu(0), mx.cpu(1)], [1, 1], *described(8), names, True, False, fixed_param_names=["norm_gamma"]
    )
    group.set_params(params, aux)
    kvstore, in_store = mx.model._create_kvstore("device", 2, params)
    optimizer, metric = mx.optimizer.SGD(learning_rate=0.1, momentum=0.9), mx.metric.CrossEntropy()
    updater = mx.optimizer.get_updater(optimizer)
    if store:
        kvstore.set_optimizer(optimizer)
    mx.model._initialize_kvstore(kvstore, group.param_arrays, params, names, store)
    for rows in (8, 6, 10):
        batch = mx.io.DataBatch([mx.nd.array(rng.randn(rows, 5))], [mx.nd.array(rng.randint(0, 3, rows))])
        group.reshape(*described(rows))
        group.forward(batch)
        group.backward()
        if store:
            mx.model._update_params_on_kvstore(group.param_arrays, group.grad_arrays, kvstore, names)
        else:
            mx.model._update_params(group.param_arrays, group.grad_arrays, updater, 2, kvstore, names)
        group.update_metric(metric, batch.label, False)
    group.get_params(params, aux)
    del params["norm_gamma"]
    trained = {name: array.asnumpy() for name, array in (params | aux).items()}
    return trained, in_store, float(metric.get()[1]), group.get_output_shapes()


@pytest.mark.parametrize("store", [True, False])
def test_a_programs_own_module_class_matches(store, agree):
    agree(own_module, store, tolerance=1e-4)


def monitored(mx):
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="layer")
    net = mx.sym.LinearRegressionOutput(mx.sym.Activation(net, act_type="tanh", name="squash"), name="softmax")
    module, seen = mx.mod.Module(net), mx.mon.Monitor(1, pattern="squash|layer_backward_output[12]", sort=True)
    module.bind([("data", (3, 2))], [("softmax_label", (3, 2))])
    module.install_monitor(seen)
    module.init_params(mx.init.Constant(0.25))
    seen.tic()
    module.forward_backward(mx.io.DataBatch([mx.nd.ones((3, 2))], [mx.nd.ones((3, 2))]))
    return {name: float(text) for _, name, text in seen.toc()}


def test_a_monitors_gradients_have_mxnets_names_and_values(agree):
    agree(monitored)


def kept_arrays(mx, rows, contexts):
    rng = np.random.RandomState(0)
    hidden = mx.sym.BatchNorm(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), name="bn")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(hidden, name="softmax"), context=list(map(mx.cpu, range(contexts))))
    module.bind([("data", (rows, 3))], [("softmax_label", (rows,))], inputs_need_grad=True, grad_req="add")
    module.init_params(arg_params={"fc_weight": mx.nd.array(rng.randn(2, 3))}, allow_missing=True)
    kept = []
    for _ in range(3):
        module.forward_backward(mx.io.DataBatch([mx.nd.array(rng.randn(rows, 3))], [mx.nd.arange(rows) % 2]))
        for getter in (module.get_outputs, module.get_input_grads):
            kept += [getter()[0], *getter(merge_multi_context=False)[0]]
        mx.nd.waitall()
    executor = module._exec_group.execs[0]
    lists = [executor.arg_arrays, executor.grad_arrays, executor.aux_arrays] if contexts == 1 else []
    shapes = [[-1 if array is None else array.size for array in arrays] for arrays in lists]
    return [array.asnumpy() for array in kept], shapes


@pytest.mark.parametrize(("rows", "contexts"), [(5, 1), (9, 2), (17, 4), (19, 4)])
def test_contexts_get_mxnets_rows_and_kept_arrays_follow_later_batches(rows, contexts, agree):
    agree(kept_arrays, rows, contexts, tolerance=1e-3)
