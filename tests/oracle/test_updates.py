import pytest

from tests.operators.cases.updates import CASES


def steps(mx, name, arrays, attributes):
    space = mx.nd.contrib if name.startswith("_contrib_") else mx.nd._internal if name[0] == "_" else mx.nd
    space = mx.nd.sparse if name.startswith("_sparse_") else space
    function, inputs = (
        getattr(space, name.replace("_contrib_", "").replace("_sparse_", "")),
        [mx.nd.array(array) for array in arrays],
    )
    count = attributes.get("num_weights", attributes.get("num_tensors", 1))
    size = (len(inputs) - 2 * name.startswith("preloaded")) // count
    if "multi_mp" in name or "mp_lamb" in name:
        # These of MXNet's pass over the master copy of a float32 weight.
        for at in range(0, count * size, size):
            inputs[at] = inputs[at].astype("float16")
            inputs[at + 1] = inputs[at + 1].astype("float32" if name.endswith("phase2") else "float16")
            if name == "_multi_mp_lamb_update":
                # MXNet takes the norm of the weight, and not of its master.
                inputs[at + 4] = inputs[at].astype("float32")
    # One call is enough of these, and MXNet's last phase never moves its master weight.
    if name in ("multi_sum_sq", "multi_lars") or name.startswith("mp_lamb"):
        return function(*inputs, **attributes).asnumpy()
    grad = inputs[1].tostype("row_sparse") if "adagrad" in name and mx.__name__ == "mxnet" else inputs[1]
    for _ in range(2):
        # MXNet's AdamW scales the gradient where it lies.
        inputs[1] = grad.copy()
        if count > 1 or "adagrad" in name:
            function(*inputs, out=inputs[: count * size : size], **attributes)
        else:
            inputs[0] = function(*inputs, **attributes)
    return [array.asnumpy() for array in [inputs[0], *inputs[2:]]]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_weights_and_states_match(case, agree):
    agree(steps, case.op, case.arrays("float32"), case.attributes, tolerance=1e-3 if "mp_lamb" in case.op else 1e-5)


@pytest.mark.parametrize("rescale", [0.5, 0, float("inf"), float("nan")])
def test_contribs_functions_update_half_precision_weights_in_place(agree, rescale):
    def run(mx, rescale):
        contrib, results = mx.nd.contrib, []

        def fresh(dtype):
            return [mx.nd.array([[1, -2, 3]], dtype=dtype), mx.nd.array([0.5, 4], dtype=dtype)]

        for name in ("adamw", "mp_adamw", "multi_adamw", "multi_mp_adamw", "multi_lamb", "multi_mp_lamb"):
            dtype = "float16" if "mp_" in name else "float32"
            lists = [fresh(dtype), fresh(dtype), fresh("float32"), [each * each for each in fresh("float32")]]
            lists += [fresh("float32")] * ("mp_" in name)
            update = getattr(contrib, name + "_update")
            if "lamb" in name:
                update(*lists, [1, 2], [0.1, 0.2], [0.3, 0], out=lists[0])
            elif "multi" in name:
                update(*lists, mx.nd.array([rescale]), [0.1, 0.2], [0.3, 0], [1, 0.5], out=lists[0])
            else:
                update(*(each[0] for each in lists), rescale, 0.1, 0.5, wd=0.3, out=lists[0][0])
            results.append([array.asnumpy() for each in (lists[0], *lists[2:]) for array in each])
        return results

    agree(run, rescale, tolerance=1e-3)
