import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.core.errors import ClmapWarning, InputError
from clmap.core.matrix import read_matrix

VALUES = ((1.5, 2.0, 3.25), (4.0, 0.125, 6.5))
BARE = "1.5,2,3.25\n4,0.125,6.5\n"
LABELLED = "x,1.5,2,3.25\ny,4,0.125,6.5\n"
QUICK = settings(derandomize=True, database=None, deadline=None)


def read(folder, text):
    path = folder / "matrix.csv"
    path.write_text(text)
    return read_matrix(path)


@pytest.mark.parametrize(
    ("text", "row_labels", "column_labels"),
    [
        (BARE, ("", ""), ()),
        (BARE.replace(",", " "), ("", ""), ()),
        (BARE.replace(",", ";").replace(".", ","), ("", ""), ()),
        ("Speed in 2024,,\n\n" + BARE, ("", ""), ()),
        ("# saved, by NumPy\n" + BARE, ("", ""), ()),
        ("a,b,c\n" + BARE, ("", ""), ("a", "b", "c")),
        ("job 1,job 2,job 3\n" + BARE, ("", ""), ("job 1", "job 2", "job 3")),
        ("fft,1.5,2,3.25\n2mm,4,0.125,6.5\n", ("fft", "2mm"), ()),
        ("#1,1.5,2,3.25\n#2,4,0.125,6.5\n", ("#1", "#2"), ()),
        (",0,1,2\n0,1.5,2,3.25\n1,4,0.125,6.5\n", ("0", "1"), ("0", "1", "2")),
        ("Workload,1,2,3\nfft,1.5,2,3.25\nlu,4,0.125,6.5\n", ("fft", "lu"), ("1", "2", "3")),
        ("#,a,b,c\n1,1.5,2,3.25\n2,4,0.125,6.5\n", ("1", "2"), ("a", "b", "c")),
        ('"a" "b" "c"\n"x" 1.5 2 3.25\n"y" 4 0.125 6.5\n', ("x", "y"), ("a", "b", "c")),
        ("IPC, by core;;;\nRows;2;;\n;a;b;c\nx;1,5;2;3,25\ny;4;0,125;6,5\n", ("x", "y"), ("a", "b", "c")),
        (",,a,b,c\n,x,1.5,2,3.25\n,y,4,0.125,6.5\n", ("x", "y"), ("a", "b", "c")),
        ("a,b,c,Remarks\n1.5,2,3.25,warm\n4,0.125,6.5,\n", ("", ""), ("a", "b", "c")),
        ("a,b,c,job\n1.5,2,3.25,fft\n4,0.125,6.5,lu\n", ("fft", "lu"), ("a", "b", "c")),
        ("a,b,c,ID\n1.5,2,3.25,7\n4,0.125,6.5,9\n", ("7", "9"), ("a", "b", "c")),
        ("a,b,c,name,Notes\n1.5,2,3.25,fft\n4,0.125,6.5,lu,2.5\n", ("fft", "lu"), ("a", "b", "c")),
        ("600,800,1000,job\n1.5,2,3.25,fft\n4,0.125,6.5,lu\n", ("fft", "lu"), ("600", "800", "1000")),
        ("suite,a,b,c,job\nu,1.5,2,3.25,x\nv,4,0.125,6.5,y\n", ("u x", "v y"), ("a", "b", "c")),
        ("os,cpu,a,b,c\nu,x,1.5,2,3.25\nu,y,4,0.125,6.5\n", ("u x", "u y"), ("a", "b", "c")),
        ("suite,name,a,b,c\nu,x,1.5,2,3.25\nv,y,4,0.125,6.5\n", ("u x", "v y"), ("a", "b", "c")),
        ("workload,600,1000,1400\n" + LABELLED, ("x", "y"), ("600", "1000", "1400")),
        (",0.6,1.0,1.4\n" + LABELLED, ("x", "y"), ("0.6", "1.0", "1.4")),
        ("job / CPU,4,5,6\n" + LABELLED, ("x", "y"), ("4", "5", "6")),
        ("Job name,4,5,gpu\n" + LABELLED, ("x", "y"), ("4", "5", "gpu")),
        ("job/a,1.5,2,3.25\njob/b,4,0.125,6.5\n", ("job/a", "job/b"), ()),
        ("x 1.5 2 3.25\n# 9 9 9\ny 4 0.125 6.5\n", ("x", "y"), ()),
        ("# big mid little\n" + BARE.replace(",", " "), ("", ""), ()),
        ("# on monday\n" + BARE.replace(",", " "), ("", ""), ()),
        ("# 1 2 3 4 5 6 7 8\n" + BARE, ("", ""), ()),
        ("# a b c\n1 1.5 2 3.25\n2 4 0.125 6.5\n", ("1", "2"), ("a", "b", "c")),
    ],
)
def test_titles_headers_and_labels_are_optional(tmp_path, text, row_labels, column_labels):
    matrix = read(tmp_path, text)
    assert matrix.values == VALUES
    assert tuple(" ".join(labels) for labels in matrix.row_labels) == row_labels
    assert matrix.column_labels == column_labels


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("7\n", ((7,),)),
        ("1\n2\n", ((1,), (2,))),
        ("1,2,3\n", ((1, 2, 3),)),
        ("a,b,Total\n1,2,3\n4,5,8\n", ((1, 2, 3), (4, 5, 8))),
        ("job 1,1,2,3\njob 2,4,5,6\n", ((1, 2, 3), (4, 5, 6))),
        ("task a,1,2,3\ntask b,4,5,6\n", ((1, 2, 3), (4, 5, 6))),
        ("task a,1,2,3\nfft,4,5,6\n", ((1, 2, 3), (4, 5, 6))),
        ("job,,b\nx,1,2\ny,3,4\n", ((1, 2), (3, 4))),
        ("a,1,2,3\nb,4,5,6\n", ((1, 2, 3), (4, 5, 6))),
        ("a,b\n1,2\n3,4\n", ((1, 2), (3, 4))),
        ("a,b,c\n0,1,2\n1.5,2,3\n", ((0, 1, 2), (1.5, 2, 3))),
        ("min,1,2\nmax,3,4\nsum,4,7\n", ((1, 2), (3, 4), (4, 7))),
    ],
)
def test_numbers_are_not_taken_for_labels(tmp_path, text, values):
    assert read(tmp_path, text).values == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n", "no numbers"),
        ("a,b,unit\n1,2,ms\n3,4,s\n", r"line 2, column 3 \('unit'\): 'ms' is not a number"),
        ("a (ms),b (s)\n1,2\n3,4\n", r"'a \(ms\)' and 'b \(s\)' have different units"),
        ("a,b,job\n1,2,x\n3,4,y,5\n5,6,z\n", "line 3, column 4: this row has 4 cells; expected 3"),
        ("0,1,2\n1.5,2,3\n4,5.5,6\n", "line 1: 0, 1, 2 may be the first row's values, or the columns'"),
        ("0,1\n1.5,2.5\n3,4\n", "line 1: 0, 1 may be the first row's values"),
        ("a,b,sum\n1,2,3\n3,4,7\n", "column 3: the column 'sum' equals the sum.*may be data or a total"),
        ("job,a,b\nx,timeout,2\ny,crash,4\nz,3,1\n", r"line 2, column 2 \('a'\): 'timeout' is not a number"),
        ("job,a,b\nx,3 GFLOPS,2\ny,4 GFLOPS,4\n", r"line 2, column 2 \('a'\): '3 GFLOPS' is not a number"),
        ("min,1,2\nmax,3,4\nsum,4,6\n", "line 3: the row 'sum' equals the sum.*may be data or a total"),
        ("1,2,3\n4,5\n7,8,9\n", "line 2, column 3: this row has 2 cells; expected 3"),
        ("1,2\n3,4,5\n6,7\n", "line 2, column 3: this row has 3 cells; expected 2"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1, column 3: this row has 2 cells; expected 3"),
        ("1,fast\n3,4\n", "line 1, column 2: 'fast' is not a number"),
        ("fast,2\n3,4\n", "line 1, column 1: 'fast' is not a number"),
        (",2\n3,4\n", "line 1, column 1: the cell is empty"),
        ("nan,nan\n3,4\n", "line 1, column 1: 'nan' is not a number"),
        ("#N/A,1\n#N/A,4\n", "line 1, column 1: '#N/A' is not a number"),
        ("1.5 ms,1\n2 ms,4\n", "line 1, column 1: '1.5 ms' is not a number"),
        (",a,b\nx,1,2\ny,inf,4\n", r"line 3, column 2 \('a'\): 'inf' is not a number"),
        (",a,b\nx,slow,2\ny,3,4\n", r"line 2, column 2 \('a'\): 'slow' is not a number"),
        (",a,b\nx,slow,fast\ny,3,4\n", "line 2, column 2: 'slow' is not a number"),
        (",a,b,c\nx,1,2\ny,3,4\n", r"line 2, column 4 \('c'\): this row has 3 cells; expected 4"),
    ],
)
def test_a_message_names_the_cell(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"matrix\.csv.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "values", "message"),
    [
        (LABELLED + "Total,5.5,2.125,9.75\n", VALUES, "line 3: the row 'Total' equals the sum.*left out"),
        ("x,1,2\ny,3,6\nAverage,2,4\n", ((1, 2), (3, 6)), "the row 'Average' equals the mean.*left out"),
        ("job,a,b,Total\nx,3,2,5\ny,5,4,9\n", ((3, 2), (5, 4)), "column 4: the column 'Total'.*left out"),
        ("1.5,2,3.25,fft\n4,0.125,6.5,lu\n", VALUES, "column 4 is read as labels"),
        ("job,a,b\nx,2,timeout\ny,4,crash\n", ((2,), (4,)), r"column 3 \('b'\) is read as labels"),
        ("0,1\n1,0\n", ((0, 1), (1, 0)), "line 1: 0, 1 may be.*read as values"),
        (
            "fft,timeout,timeout\nsort,3,4\nzip,5,6\n",
            ((3, 4), (5, 6)),
            "the row of 'fft' is read as a header",
        ),
        ("0,1,2\n2,1,0\n", ((0, 1, 2), (2, 1, 0)), "line 1: 0, 1, 2 may be.*read as values"),
        ("job,a,b\nx,timeout,2\ny,crash,4\n", ((2,), (4,)), r"column 2 \('a'\) is read as labels"),
        ("a,b\ntimeout,2\ncrash,4\n3,1\n", ((2,), (4,), (1,)), r"column 1 \('a'\) is read as labels"),
    ],
)
def test_a_doubtful_reading_comes_with_a_warning(tmp_path, text, values, message):
    with pytest.warns(ClmapWarning, match=message):
        matrix = read(tmp_path, text)
    assert matrix.values == values
    assert len(matrix.column_labels) in (0, len(values[0]))


CELLS = st.integers(1, 10**7).map(lambda n: n / 100)
MATRICES = st.integers(2, 5).flatmap(lambda n: st.lists(st.tuples(*[CELLS] * n), min_size=1, max_size=5))


@pytest.mark.filterwarnings("ignore:.*is read as labels")
@QUICK
@given(
    rows=MATRICES,
    spelling=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    title=st.booleans(),
    header=st.booleans(),
    labels=st.booleans(),
    labels_last=st.booleans(),
)
def test_any_layout_gives_the_same_numbers(
    tmp_path_factory, rows, spelling, title, header, labels, labels_last
):
    separator, decimal = spelling
    lines = [
        [f"job {n}"] * labels + [repr(v).replace(".", decimal) for v in row] for n, row in enumerate(rows)
    ]
    names = [""] * labels + [f"core {n}" for n in range(len(rows[0]))]
    if labels and labels_last:
        names, lines = [*names[1:], "job"], [[*line[1:], line[0]] for line in lines]
    text = "\n".join(map(separator.join, [["Speed of 4 cores"]] * title + [names] * header + lines))
    assert read(tmp_path_factory.getbasetemp(), text).values == tuple(rows)


@pytest.mark.filterwarnings("ignore::clmap.core.errors.ClmapWarning")
@settings(QUICK, max_examples=300)
@given(text=st.text('a01.,;"#\n ', max_size=30))
def test_any_text_gives_a_rectangle_or_a_message(tmp_path_factory, text):
    try:
        matrix = read(tmp_path_factory.getbasetemp(), text)
    except InputError as error:
        assert "matrix.csv" in str(error)
    else:
        assert len({len(row) for row in matrix.values}) == 1 and matrix.values[0]


def test_the_public_matrix(shared_data):
    matrix = read_matrix(shared_data / "matrices" / "spec2017.csv")
    assert (len(matrix.values), len(matrix.values[0])) == (62, 23)
    assert matrix.label_headings == ("os", "core")


def test_minus_infinity_is_read_only_when_asked_for(tmp_path):
    with pytest.raises(InputError, match="'-Inf' is not a number"):
        read(tmp_path, "-Inf,1\n-infinity,2\n")
    matrix = read_matrix(tmp_path / "matrix.csv", minus_infinity=True)
    assert matrix.values == ((float("-inf"), 1), (float("-inf"), 2))
