import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock.sources import CSV
from oarlock_mx._data.lists import read_list
from tests.data_files import damaged

VALUES = [[1.5, -2, 30], [0.25, 1080.5, 6]]
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
DELIMITERS = st.sampled_from([",", ", ", ",\t", ";", "\t", "|", "  "])
ENDS = st.sampled_from(["\n", "\r\n", "\r", "\n\n"])
QUOTES = st.sampled_from(["{}", '"{}"'])


def saved(folder, rows, encoding, delimiter, end, quoting):
    quoting = "{}" if delimiter == ",\t" else quoting
    (folder / "file").write_bytes(end.join(delimiter.join(map(quoting.format, row)) for row in rows).encode(encoding))
    return folder / "file"


def through_iterator(path):
    return [batch.data[0].asnumpy()[0].tolist() for batch in mx.io.CSVIter(data_csv=path, data_shape=3, batch_size=1)]


def through_source(path, **options):
    source = CSV(path, **options)
    return [values.tolist() for values in source.read(np.arange(len(source)), None).values()]


@given(st.sampled_from([[], [["a", "é", "c"]], [["Title"], ["a", "b", "c"]]]), ENCODINGS, DELIMITERS, ENDS, QUOTES)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path_factory, headings, encoding, delimiter, end, quoting):
    path = saved(tmp_path_factory.mktemp("table"), headings + VALUES, encoding, delimiter, end, quoting)
    assert through_iterator(path) == VALUES


@given(st.sampled_from([[], [["id", "label", "path"]]]), ENCODINGS, DELIMITERS, ENDS, QUOTES)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path_factory, headings, encoding, delimiter, end, quoting):
    rows = [[7, 1.5, "cats/a b.jpg"], [3, 0, "é.png"]]
    entries = read_list(saved(tmp_path_factory.mktemp("list"), headings + rows, encoding, delimiter, end, quoting))
    assert [[key, *entry.label, entry.path] for key, entry in entries.items()] == rows


@pytest.mark.parametrize(
    "text",
    [
        "1,5;-2;30\n0,25;1080,5;6\n",
        '"1,5",-2,30\n"0,25","1080,5",6\n',
        "\uff11\uff0e\uff15,\uff0d\uff12,30\n0.25,1080.5,6\n",
        "sep=;\n1.5;\u22122;3e1;\n;;;\n# remark\n.25;1080.5;+6;\n",
    ],
)
def test_what_spreadsheets_write(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert through_iterator(tmp_path / "a.csv") == VALUES


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Report, 2024\nx,y,KIND\ncm,kg,\n1,2,0\n", {"label": "kind"}),
        (",x,y,kind\n9,1,2,0\n", {"label": -1}),
        ('note,x,y,kind\n"two\nlines, 5",1,2,0\n', {"label": "kind", "data": ["x", "y"]}),
        ("0,1,2\n1,2,0\n", {"label": 2, "header": True}),
    ],
)
def test_columns_are_chosen(tmp_path, text, options):
    (tmp_path / "a.csv").write_text(text)
    assert through_source(tmp_path / "a.csv", **options) == [[[1, 2]], [0]]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (through_iterator, "a,b,c\n\n1,,3\n", r"line 3: column 2 \('b'\) is empty"),
        (through_iterator, "1,x,3\n", "line 1: column 2 holds 'x'"),
        *(
            (through_source, f"{cell}\n1\n2\n", "line 1: column 1 holds")
            for cell in ("(2)", "2-", "5%", "$3", "#DIV/0!")
        ),
        (through_iterator, "1,2,3\n#N/A,2,3\n", "line 2: column 1 holds '#N/A'"),
        (through_iterator, "1,2,3\n1,2,3,4\n", "line 2: it has 4 values, but line 1 has 3"),
        (through_iterator, "1,2\n", r"line 1: it has 2 value.*data_shape \(3,\)"),
        (through_iterator, "1;1,500;3\n", "line 1: column 2 .* thousands"),
        (through_iterator, "0,5;1.500;3\n", "line 1: column 2 .* thousands"),
        (through_iterator, '1,2,3\n1,2,"3\n1,2,3\n', "line 2: a quote is not closed"),
        (through_iterator, "1,2,1e50\n", "line 1: column 3 .* float32 cannot hold"),
        (through_iterator, "PK\x03\x04", "workbook"),
        (through_iterator, "a,b,c\n", "no rows"),
        (lambda path: through_source(path, dtype="int32"), "1.0,2.5\n", "line 1: column 2 .* int32 cannot hold"),
        (lambda path: through_source(path, label="z"), "x,y\n1,2\n", r"no header .* \['x', 'y'\]"),
        (lambda path: through_source(path, label="y"), "x,y\n9,1,2\n", "line 2: .* the header names 2"),
        (read_list, "0\ta.jpg\n", "line 1: it needs an index, a label and a path"),
        (read_list, "0\t1\ta.jpg\n0\t1\tb.jpg\n", "line 2: the index 0 was already given"),
        (read_list, "0\tnan\ta.jpg\n", "line 1: .* not all finite"),
    ],
)
def test_failures_give_the_line_and_the_cause(tmp_path, read, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(mx.MXNetError, match=message):
        read(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("read", "text"),
    [
        (through_iterator, 'a,b,c\r\n1,"2",3\r\n4,5.5,6\r\n'),
        (read_list, "0\t1\ta b.jpg\n1\t2\t5\t0\t0.1\t0.2\t0.5\t0.6\té.png\n"),
        (read_list, '0 1 "a b.jpg"\n1 2 c d.png\n'),
    ],
)
def test_damaged_text_is_read_or_refused(tmp_path, read, text, encoding):
    intact, rng, refusals = text.encode(encoding), np.random.default_rng(0), 0
    for _ in range(200):
        (tmp_path / "file").write_bytes(damaged(intact, rng))
        try:
            read(tmp_path / "file")
        except mx.MXNetError:
            refusals += 1
    assert 50 < refusals < 200
