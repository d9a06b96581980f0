import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock_mx as mx
from oarlock.sources import CSV, ImageFolder
from oarlock_engine.data import tables
from oarlock_engine.data.lists import read_list
from tests.support.data_files import damaged, image_records, picture, png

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
    path = saved(tmp_path_factory.mktemp("list"), headings + rows, encoding, delimiter, end, quoting)
    entries = read_list(path, None if encoding.startswith("utf") else encoding)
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
        ("Results\n0,1,2\n1,2,0\n", {"label": 2, "header": True}),
        ("# exported today\n0,1,2\n1,2,0\n", {"label": 2, "header": True}),
        ("x,2019,kind\n1,2,0\n", {"label": "kind"}),
        ("kind\nx,y,kind\n1,2,0\n", {"label": "kind"}),
        ("true,pred,NA\n1,2,0\n", {"label": 2}),
        ("x,y,kind\ncm,-,-\n1,2,0\n", {"label": 2}),
        (",size,\nx,y,kind\n1,2,0\n", {"label": "kind"}),
        ("colour,x,y,kind\nred|blue;green,1,2,0\n", {"label": "kind", "data": ["x", "y"]}),
        ("1,red|blue,2,0\n", {"label": 3, "data": [0, 2]}),
        ("x,tags,y,kind\n1,3|4|5|6|7|8,2,0\n", {"label": 3, "data": [0, 2]}),
        ("1\ta,b;c|d\t2\t0\n", {"label": 3, "data": [0, 2]}),
        ('1,5" disk,2,0\n', {"label": 3, "data": [0, 2]}),
    ],
)
def test_columns_are_chosen(tmp_path, text, options):
    (tmp_path / "a.csv").write_text(text)
    assert through_source(tmp_path / "a.csv", **options) == [[[1, 2]], [0]]


ROWS = [[[1.5, 2], [3, 4.5]], [0, 1]]
CHOICES = [{"label": -1}, {"label": -1, "header": True}, {"label": "y"}]


@pytest.mark.parametrize("options", CHOICES, ids=str)
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("header", ["a,b,y", "a b y", "Made in 2019\na,b,y"])
def test_numpys_header_is_a_comment(tmp_path, header, delimiter, options):
    np.savetxt(tmp_path / "a.csv", np.c_[ROWS[0], ROWS[1]], delimiter=delimiter, header=header)
    assert through_source(tmp_path / "a.csv", **options) == ROWS


@pytest.mark.parametrize("options", CHOICES, ids=str)
@pytest.mark.parametrize(
    "text",
    [
        '"a" "b" "y"\n"1" 1.5 2 0\n"2" 3 4.5 1\n',
        '"a","b","y"\n"17",1.5,2,0\n"4",3,4.5,1\n',
        '"a"\t"b"\t"y"\n"Mazda RX4"\t1.5\t2\t0\n"Fiat 128"\t3\t4.5\t1\n',
        '"","a","b","y"\n"1",1.5,2,0\n"2",3,4.5,1\n',
        "a\tb\ty\n1\t1.5\t2\t0\n2\t3\t4.5\t1\n",
        "Unnamed: 0,a,b,y\n7,1.5,2,0\n3,3,4.5,1\n",
        ",Unnamed: 0.1,Unnamed: 0,a,b,y\n0,0,0,1.5,2,0\n1,1,1,3,4.5,1\n",
        "Survey\n,a,b,y\n7,1.5,2,0\n3,3,4.5,1\n",
        ",a,b,y\n,cm,kg,class\n7,1.5,2,0\n3,3,4.5,1\n",
        "Survey,2019\n,a,b,y\n,cm,kg,\n0,1.5,2,0\n1,3,4.5,1\n",
        "Survey,2019,\nRows:,2\n\na,b,y\n1.5,2,0\n3,4.5,1\n",
    ],
)
def test_titles_and_row_numbers_are_left_out(tmp_path, text, options):
    (tmp_path / "a.csv").write_text(text)
    assert through_source(tmp_path / "a.csv", **options) == ROWS
    assert through_iterator(tmp_path / "a.csv") == [[1.5, 2, 0], [3, 4.5, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "a b y\n1 1.5 2 0\n2 3 4.5 1\n",
        "a,b,y\n17,1.5,2,0\n4,3,4.5,1\n",
        ",a,b,y\nunit,cm,kg,class\n7,1.5,2,0\n3,3,4.5,1\n",
    ],
)
def test_a_column_that_may_be_row_numbers_is_named(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match="column 1 may hold row numbers"):
        CSV(tmp_path / "a.csv", label=-1)
    assert through_source(tmp_path / "a.csv", label=-1, data=[1, 2]) == ROWS


def test_a_column_without_a_unit_is_data(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,y\n,kg,class\n1.5,2,0\n3,4.5,1\n")
    assert through_source(tmp_path / "a.csv", label=-1) == ROWS


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "цена"), ("shift_jis", "価格表"), ("cp1252", "größe")])
def test_text_in_a_code_page_is_unused_or_named_or_refused(tmp_path, encoding, word):
    table, listing = tmp_path / "a.csv", tmp_path / "a.lst"
    table.write_bytes(f"a,b,{word},note\n1.5,2,0,{word}\n3,4.5,1,{word}\n".encode(encoding))
    assert through_source(table, label=2, data=["a", "b"]) == ROWS
    assert through_source(table, label=word, data=[0, 1], encoding=encoding) == ROWS
    with pytest.raises(mx.MXNetError, match=r"a\.csv, line 1: .* not text in utf-8.*encoding="):
        CSV(table, label=word)
    listing.write_bytes(f"0\t5\t{word}.png\n".encode(encoding))
    (tmp_path / f"{word}.png").write_bytes(png(picture(0)))
    options = {"path_imglist": listing, "batch_size": 1, "data_shape": (3, 8, 8)}
    for iterator in (
        mx.image.ImageIter(path_root=tmp_path, encoding=encoding, **options),
        mx.io.ImageRecordIter(path_imgrec=image_records(tmp_path, 1)[0], **options),
    ):
        assert iterator.next().label[0].asscalar() == 5
    assert len(ImageFolder(tmp_path, (3, 8, 8), listing=listing, encoding=encoding)) == 1
    with pytest.raises(mx.MXNetError, match=r"a\.lst, line 1: .* not text in utf-8.*encoding="):
        mx.image.ImageIter(path_root=tmp_path, **options)


@pytest.mark.parametrize("name", ["a;b.jpg", "a;1;2;3;4;b.jpg", "a|b,c.jpg", "a, 1, 2, b.jpg", '5" disk.jpg', "#1.jpg"])
@pytest.mark.parametrize("title", ["", "Survey\t2019\n"])
def test_a_path_may_hold_any_sign(tmp_path, title, name):
    (tmp_path / "a.lst").write_text(f"{title}0\t1\t{name}\n1\t2\t{name}\n")
    assert [entry.path for entry in read_list(tmp_path / "a.lst").values()] == [name, name]


@pytest.mark.parametrize(
    ("data", "labels", "lines"),
    [
        ("1\n\n3\n4\n", "1\n2\n\n4\n", (2, 3)),
        ("x\n1\n,\n3\n4\n", '1\n2\n""\n4\n', (3, 3)),
        ("\n2\n3\n4\n", "1\n2\n3\n\n", (1, 4)),
        ("1\n\n2\n3\n", "1\n\n2\n3\n\n\n", None),
        ("1\n\n2\n\n3\n\n", "1\n2\n3\n\n", None),
        ("Title\n\nx\n1\n2\n3\n", "1\n2\n3\n\n", None),
    ],
)
def test_empty_rows_cannot_shift_the_labels(tmp_path, data, labels, lines):
    (tmp_path / "x.csv").write_text(data)
    (tmp_path / "y.csv").write_text(labels)
    options = {"data_csv": tmp_path / "x.csv", "label_csv": tmp_path / "y.csv", "data_shape": 1, "batch_size": 3}
    if lines:
        with pytest.raises(mx.MXNetError, match=r"x\.csv .* line {}, but .*y\.csv at line {}".format(*lines)):
            mx.io.CSVIter(**options)
    else:
        assert mx.io.CSVIter(**options).next().label[0].asnumpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_blocks_give_the_same_numbers_by_either_way(tmp_path, monkeypatch, dtype):
    values = np.random.default_rng(0).normal(size=(50, 3)) * 100
    values = values.round() if "int" in dtype else values
    lines = [",".join(map(repr, row)) + "," * (number == 20) for number, row in enumerate(values.tolist())]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    monkeypatch.setattr(tables, "_BLOCK_ROWS", 7)
    slow, by_cell = [], tables.Table._untidy_block
    monkeypatch.setattr(tables.Table, "_untidy_block", lambda *given: slow.append(given[1]) or by_cell(*given))
    assert through_source(tmp_path / "a.csv", dtype=dtype) == [values.astype(dtype).tolist()]
    assert [rows[0].line for rows in slow] == [15]


def test_a_table_is_parsed_once_in_a_process_and_travels_without_its_values(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.arange(30000).reshape(-1, 3), "%d", ",")
    pickled, iterator = (
        pickle.dumps(CSV(tmp_path / "a.csv")),
        mx.io.CSVIter(data_csv=tmp_path / "a.csv", data_shape=3, batch_size=1),
    )
    assert len(pickled) < 2000
    source = pickle.loads(pickled)
    source.read(np.array([0]), None)
    (tmp_path / "a.csv").write_text("1,2,3\n")
    assert source.read(np.array([9999]), None)["data"].tolist() == [[29997, 29998, 29999]]
    assert iterator.next().data[0].asnumpy().tolist() == [[0, 1, 2]]
    with pytest.raises(mx.MXNetError, match="had 10000 rows, but has 1 here"):
        pickle.loads(pickled).read(np.array([0]), None)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        *(
            (through_source, f"{above}{cell}\n1\n2\n", f"line {1 + len(above) // 2}: column 1 .*holds")
            for cell in ("None", "-", "TRUE", "n/a")
            for above in ("", "x\n")
        ),
        (through_iterator, "a,b,c\nNone,-,TRUE\n1,2,3\n", "line 2: column 1 .* holds 'None'"),
        (lambda path: through_source(path, data=[1]), "red,None\nblue,1\n", "line 1: column 2 holds 'None'"),
        (lambda path: through_source(path, data=[1]), "a,1\nb,odd\nc,3\n", "line 2: column 2 holds 'odd'"),
        (lambda path: through_source(path, data=[1]), "red,1\n#ff0000,2\n", "line 2: it may be data or a comment"),
        (lambda path: through_source(path, data=[1]), "a,1\nb,2\nTotal,3\n", "line 3: 'Total' looks like a row of"),
        (lambda path: through_source(path, data=[1]), "name,x\na,\nb,2\n", "line 2: column 2 .* is empty"),
        (lambda path: through_source(path, data=["x"]), "name,x\na,\nb,2\n", "line 2: column 2 .* is empty"),
        (lambda path: through_source(path, header=True), "# my data\n5,7,1\n3,4,5\n", "line 2: it looks like data"),
        (through_source, "Survey,2019\nx,y\n1,2\n", "line 1: column 1 holds 'Survey'"),
        (through_source, "0,1,2\n0.5,1.5,1\n", "line 1: .* pandas .* header=True"),
        (
            lambda path: through_source(path, header=True),
            "# made today\n0.5,1,2\n3,4,5\n",
            "line 2: it looks like data",
        ),
        (through_iterator, ",a,b\n0,1,2\n", "2 value.* besides the row numbers in column 1"),
        (through_iterator, "1,2,1e999\n", "line 1: column 3 .* float32 cannot hold"),
        (read_list, "None\t-\ta.jpg\n1\t2\tb.jpg\n", "line 1: column 1 holds 'None'"),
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
