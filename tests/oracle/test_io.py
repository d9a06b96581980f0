import numpy as np
import pytest


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("handle", ["pad", "discard", "roll_over"])
@pytest.mark.parametrize(("rows", "batch_size"), [(6, 3), (7, 3), (5, 2), (2, 3)])
def test_batches_over_several_passes(agree, rows, batch_size, handle, shuffle):
    def passes(mx, rows, batch_size, handle, shuffle):
        np.random.seed(0)
        iterator = mx.io.NDArrayIter(np.arange(rows * 2).reshape(-1, 2), np.arange(rows), batch_size, shuffle, handle)
        seen = []
        for _ in range(4):
            # MXNet counts the rows that rolled over as filler, though they are real and at the front.
            seen.append([(b.data[0].asnumpy(), b.label[0].asnumpy(), handle == "roll_over" or b.pad) for b in iterator])
            iterator.reset()
        return seen

    agree(passes, rows, batch_size, handle, shuffle)


@pytest.mark.parametrize("layout", ["NCHW", "NTC"])
def test_names_shapes_and_dtypes(agree, layout):
    def described(mx, layout):
        values = np.zeros((4, 3), np.uint8)
        inputs = [values, [values], [values, values], {"b": values, "a": mx.nd.array(values, dtype="int32")}]
        iterators = [mx.io.NDArrayIter(data, data, 2, label_name="y", layout=layout) for data in inputs]
        iterators.append(mx.io.NDArrayIter(values))
        return [(repr(each.provide_data), repr(each.provide_label), str(each.next())) for each in iterators]

    agree(described, layout)


def test_data_desc(agree):
    def run(mx):
        desc = mx.io.DataDesc
        axes = [desc.get_batch_axis(layout) for layout in (None, "NCHW", "TNC", "C")]
        listed = desc.get_list([("a", (1,))], [("a", "int32")]) + desc.get_list([("b", (2, 3))], None)
        return axes, repr(listed), [tuple(each) for each in listed]

    agree(run)
