import gzip
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.core.errors import InputError
from clmap.core.text import read_text

TEXT = "name = 'café'\nwatts = 1.5\n"


def read(tmp_path, data, max_bytes=1000):
    path = tmp_path / "board.toml"
    path.write_bytes(data)
    return read_text(path, max_bytes=max_bytes)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_encodings_and_line_ends(tmp_path, encoding, mark, line_end):
    assert read(tmp_path, (mark + TEXT.replace("\n", line_end)).encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    ["café €", "é;ü\n", "Äé,Öü\n", "ÄÖÜ1,2,3\n", "job,a,b\nx,1,2\n€,1,2\n", "job;big;little\ngröße;1;2\n"],
)
def test_a_short_table_that_looks_nothing_like_prose(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == text


def test_a_code_fence_is_dropped_and_lines_keep_their_numbers(tmp_path):
    assert read(tmp_path, f"```toml\n{TEXT}```\n".encode()) == "\n" + TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04....", "workbook"),
        (gzip.compress(b"a,b\n", mtime=0), "gzip"),
        (b"one\ntwo\0\0\0\n", "line 2: holds a NUL"),
        ("one\ntwo".encode("utf-16")[:-1], "The file is damaged"),
        (b"caf\xe9\x81", "not text in UTF-8, UTF-16, UTF-32 or Windows-1252"),
        (b"x" * 1001, "larger than 1,000 bytes"),
    ],
)
def test_what_is_not_text_is_named(tmp_path, data, cause):
    with pytest.raises(InputError, match=rf"board\.toml.*{cause}"):
        read(tmp_path, data)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_text(tmp_path / "absent.csv", max_bytes=10)
    with pytest.raises(InputError, match="Is a directory"):
        read_text(tmp_path, max_bytes=10)


def test_a_pipe_is_read_and_an_endless_file_is_refused(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=(TEXT.encode(),))
    writer.start()
    assert read_text(pipe, max_bytes=1000) == TEXT
    writer.join()
    with pytest.raises(InputError, match="larger than 2 MiB"):
        read_text("/dev/zero", max_bytes=2**21)


@settings(derandomize=True, database=None, deadline=None)
@given(data=st.binary(max_size=40))
def test_any_bytes_give_text_or_a_message(tmp_path_factory, data):
    try:
        text = read(tmp_path_factory.getbasetemp(), data)
    except InputError as error:
        assert "board.toml" in str(error)
    else:
        assert "\r" not in text and "\0" not in text
        text.encode()
