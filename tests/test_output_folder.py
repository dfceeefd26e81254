"""No file is lost: a folder holds the earlier results or the new ones, and the user's own files stay."""

import json
import os
from pathlib import Path

import pytest
from runs import contents

from linsep import InputError
from linsep.io import staging
from linsep.io.atomic import atomic_write
from linsep.io.output import OutputFolder, file_stems


def staged(path, text, names="abc", **options):
    folder = OutputFolder(path, names, overwrite=True, **options)
    for name in names:
        folder.stage(name).write_text(text)
    return folder


def publish(path, text, names="abc", **options):
    folder = staged(path, text, names, **options)
    try:
        folder.publish({})
    finally:
        folder.close()


def test_file_stems_are_distinct_and_harmless():
    stems = file_stems(["a b", "a/b", "A_B", "a_b-2", "..", "", "-rf", "poussière", "poussie\u0300re", "é" * 300])
    assert list(stems.values())[:-1] == [
        *("a_b", "a_b-2", "A_B-3", "a_b-2-2", "unnamed", "unnamed-2", "rf", "poussière", "poussière-2")
    ]
    assert len(stems["é" * 300].encode()) < 200


def test_a_failed_atomic_write_changes_nothing_and_clears_up_after_a_killed_one(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / ".file.1.unfinished").write_text("half")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "file") as stream:
        stream.write(b"new")
        raise OSError("full")
    assert contents(tmp_path) == {Path("file"): b"old"}


def test_only_what_linsep_wrote_is_replaced_or_removed(tmp_path):
    publish(tmp_path, "old")
    (tmp_path / "b").write_text("edited")
    (tmp_path / "d").write_text("mine")
    before = contents(tmp_path)
    for names, cause in (("ab", "was changed"), ("ad", "is not linsep's")):
        with pytest.raises(InputError, match=cause):
            publish(tmp_path, "new", names)
    assert contents(tmp_path) == before
    publish(tmp_path, "new", "a")
    assert {file.name: file.read_text() for file in tmp_path.glob("?")} == {"a": "new", "b": "edited", "d": "mine"}


def test_a_result_that_served_as_an_input_is_kept_and_is_still_linseps(tmp_path):
    publish(tmp_path, "old")
    publish(tmp_path, "new", "a", inputs=[tmp_path / "b"])
    assert (tmp_path / "b").read_text() == "old"
    publish(tmp_path, "newer")
    assert (tmp_path / "b").read_text() == "newer"


def test_without_checksums_a_file_is_linseps_unless_it_is_newer_than_the_summary(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("old")
    (tmp_path / "summary.json").write_text(json.dumps({"creator": "linsep", "files": ["a", "b"]}))
    os.utime(tmp_path / "b", (0, (tmp_path / "summary.json").stat().st_mtime + 1))
    with pytest.raises(InputError, match="b was changed"):
        publish(tmp_path, "new")
    publish(tmp_path, "new", "a")
    assert (tmp_path / "a").read_text() == "new"


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("moves", range(8))
def test_a_publication_that_is_cut_short_leaves_the_earlier_results(tmp_path, monkeypatch, moves, killed):
    publish(tmp_path, "old")
    before, budget, move = contents(tmp_path), iter(range(moves)), Path.replace

    def interrupted(file, goal):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        return move(file, goal)

    folder = staged(tmp_path, "new", "bcd")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        folder.publish({})
    with monkeypatch.context() as patch:
        if killed:
            patch.setattr(staging, "_abandon", lambda folder: None)
        folder.close()
    if killed:
        OutputFolder(tmp_path, [], overwrite=True).close()
    assert contents(tmp_path) == before
    assert not list(tmp_path.glob(".*"))


def test_a_folder_belongs_to_one_run_at_a_time(tmp_path):
    sample = OutputFolder(tmp_path / "results" / "sample", ["a"])
    solve = staged(tmp_path / "results", "new")
    sample.close()
    with pytest.raises(InputError, match="another run"):
        OutputFolder(tmp_path / "results", ["z"])
    solve.publish({})
    solve.close()
    assert {file.name for file in (tmp_path / "results").iterdir()} == {*"abc", "summary.json"}


def test_finished_work_and_a_file_that_appeared_meanwhile_both_survive(tmp_path):
    folder = staged(tmp_path, "new", "a")
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="This run's results are in"):
        folder.publish({})
    folder.close()
    OutputFolder(tmp_path, []).close()
    assert (tmp_path / "a").read_text() == "mine"
    assert [file.read_text() for file in tmp_path.glob("unpublished-*/a")] == ["new"]
