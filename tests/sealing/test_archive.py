"""What `open` does with an archive, whoever made it."""

import io
import os
import tarfile
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_tee_seal import age, archive
from slurm_tee_seal.errors import SealError

FILE, FOLDER, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as made:
        for name, kind, *target in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, "".join(target), 0o6777
            info.size = 4 if kind == FILE else 0
            made.addfile(info, io.BytesIO(b"data"))
    return out.getvalue()


def extract(data, folder):
    def feed():
        with suppress(BrokenPipeError), io.FileIO(far, "w") as pipe:
            age.write_all(pipe, data)

    folder.mkdir()
    near, far = os.pipe()
    with ThreadPoolExecutor() as pool, io.FileIO(near) as pipe:
        pool.submit(feed)
        return archive.extract(pipe, folder)


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside", FILE)],
        [("{}/outside", FILE)],
        [("a", FOLDER), ("a/../../outside", FILE)],
        [("up", LINK, ".."), ("up/outside", FILE)],
        [("up", LINK, "{}"), ("up/outside", FILE)],
        [("here", LINK, "."), ("here/up", LINK, "..")],
        [("hard", tarfile.LNKTYPE, "../kept")],
        [("device", tarfile.CHRTYPE)],
        [("twice", FILE), ("twice", FILE)],
    ],
)
def test_an_entry_that_reaches_outside_is_refused(tmp_path, entries):
    (tmp_path / "kept").write_text("kept")
    entries = [
        (n.format(tmp_path), kind, *(t.format(tmp_path) for t in to)) for n, kind, *to in entries
    ]
    with pytest.raises((SealError, OSError)):
        extract(tar(*entries), tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["kept", "out"]
    assert (tmp_path / "kept").stat().st_nlink == 1


paths = st.lists(st.sampled_from(["a", "b", ".", ".."]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(paths, st.sampled_from([FILE, FOLDER, LINK, LINK]), paths), max_size=5))
def test_whatever_is_accepted_lies_and_leads_inside(entries):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        try:
            extract(tar(("a", FOLDER), *entries), out)
        except (SealError, OSError):
            pass
        else:
            assert all(Path(os.path.realpath(path)).is_relative_to(out) for path in out.rglob("*"))
        assert os.listdir(scratch) == ["out"]


def test_a_link_through_another_link_is_left_out_and_set_id_bits_are_dropped(tmp_path):
    entries = [("a", FOLDER), ("a/up", LINK, ".."), ("out", LINK, "a/up/.."), ("file", FILE)]
    (note,) = extract(tar(*entries), tmp_path / "out")
    assert note.startswith("'out', a link")
    assert (tmp_path / "out/a/up/file").stat().st_mode & 0o7100 == 0o100


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tar(("f", FILE))[:514], "ends too early"),
        (tar(("f", FILE))[:1024], "ends too early"),
        (b"x" * 2048, "malformed"),
        (tar(("n" * 100_000, FILE)), "oversized"),
    ],
    ids=["in a file", "between files", "no archive", "long name"],
)
def test_a_damaged_archive_is_refused(tmp_path, data, words):
    with pytest.raises(SealError, match=words):
        extract(data, tmp_path / "out")


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    with pytest.raises(SealError, match="malformed"):
        extract(tarfile.TarInfo("f").tobuf() + b"x" * 512 + bytes(1024), tmp_path / "out")


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("size", [-1, 2**70])
def test_an_impossible_size_is_refused(tmp_path, form, size):
    info = tarfile.TarInfo("f")
    info.size = size
    with pytest.raises(SealError, match="malformed"):
        extract(info.tobuf(form) + bytes(2048), tmp_path / "out")


def test_a_link_to_a_name_with_a_nul_is_refused(tmp_path):
    info = tarfile.TarInfo("link")
    info.type, info.pax_headers = LINK, {"linkpath": "a\0b"}
    with pytest.raises(SealError, match="malformed"):
        extract(info.tobuf(tarfile.PAX_FORMAT) + bytes(2048), tmp_path / "out")


def test_a_round_trip_keeps_the_files_in_little_memory(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    out.mkdir()
    sizes = {os.fsdecode(b"\xff\n"): 1, "empty": 0, "block": 512, "big": 48 << 20}
    for name, size in sizes.items():
        (source / name).write_bytes(os.urandom(size))
    key = age.new_key()
    (tmp_path / "key").write_text(key.identity)
    counted = []
    tracemalloc.start()
    members = archive.walk(".", source)
    made = age.encrypt(
        lambda p: archive.write(members, p), key.recipient, tmp_path / "e", counted.append
    )
    read = age.decrypt(tmp_path / "e", tmp_path / "key", lambda p: archive.extract(p, out), int)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert made == read
    assert peak < 4 << 20
    assert sum(counted) == (tmp_path / "e").stat().st_size
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in sizes)
