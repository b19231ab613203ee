import os
from pathlib import Path

from clmap.core.trimming import trim
from clmap.layer.messages import EmbeddedHeader
from clmap.mapper.program import sources


def fill(folder, **sizes):
    """The first is the oldest. A name in capitals is a folder."""
    for age, (name, size) in enumerate(sizes.items()):
        path = folder / name / "inner" / "file" if name.isupper() else folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
        os.utime(folder / name, (age, age))


def test_the_oldest_go_first_and_a_folder_counts_with_all_in_it(tmp_path):
    fill(tmp_path, a=10, B=50_000, c=10, d=30_000)
    trim(tmp_path, max_bytes=60_000)
    assert sorted(os.listdir(tmp_path)) == ["c", "d"]
    trim(tmp_path, max_bytes=60_000, max_entries=1)
    assert os.listdir(tmp_path) == ["d"]
    trim(tmp_path, max_bytes=1)
    assert os.listdir(tmp_path) == ["d"]


def test_a_link_is_not_followed_and_a_missing_folder_is_no_error(tmp_path):
    fill(tmp_path, MINE=10)
    (cache := tmp_path / "cache").mkdir()
    (cache / "link").symlink_to(tmp_path / "MINE")
    os.utime(cache / "link", (0, 0), follow_symlinks=False)
    (cache / "new").touch()
    trim(cache, max_bytes=2**20, max_entries=1)
    trim(tmp_path / "absent", max_bytes=1)
    assert os.listdir(cache) == ["new"] and (tmp_path / "MINE/inner/file").exists()


def test_headers_from_memory_are_bounded_and_those_in_use_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("CLMAP_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(sources, "_MAX_HEADER_SETS", 3)

    def folder_for(text):
        recipe = sources.with_headers(
            sources.BuildInputs(b"", b"", tmp_path, 1), [EmbeddedHeader(b"sub/a.h", text)]
        )
        return Path(os.fsdecode(recipe.options.split()[1]))

    kept = folder_for(b"kept")
    for number in range(10):
        os.utime(folder_for(b"%d" % number), (number, number))
        assert (kept / "sub/a.h").read_bytes() == b"kept"
    assert len(os.listdir(kept.parent)) == 3
