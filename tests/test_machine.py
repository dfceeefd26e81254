"""What linsep takes of the machine: threads and memory."""

import pickle

import pytest

import linsep as ls
from linsep.operators import memory, threads
from linsep.operators.ranks import ALONE

MIB = 2**20


def test_a_lone_process_stays_the_one_alone():
    groups = pickle.loads(pickle.dumps(ls.Groups()))
    assert groups.world is groups.within is groups.across is ALONE


def test_threads_are_held_to_the_cores_and_reach_blas(restore_threads, monkeypatch, caplog):
    counts = []
    blas = type("Blas", (), {"set_num_threads": staticmethod(counts.append)})
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [(blas, 2)])
    monkeypatch.setattr(threads, "usable_cores", lambda: {0, 1, 2})
    ls.set_threads(1)
    assert not caplog.text
    ls.set_threads(1_000_000)
    assert threads.thread_count() == 3
    assert "may run on 3 core" in caplog.text
    assert counts == [1, 2]
    with pytest.raises(ls.InputError, match="whole number"):
        ls.set_threads(1.5)


@pytest.mark.parametrize(
    ("membership", "job", "limit", "used", "cache"),
    [
        ("0::/job/task", "job", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/job/task\n0::/",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_active_file",
        ),
        ("4:memory:/not/mounted", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_the_free_memory_is_what_the_whole_job_has_left(tmp_path, monkeypatch, membership, job, limit, used, cache):
    (tmp_path / "membership").write_text(membership)
    (tmp_path / job / "task").mkdir(parents=True)
    (tmp_path / job / "task" / limit).write_text("max\n")
    (tmp_path / job / limit).write_text(f"{100 * MIB}\n")
    (tmp_path / job / used).write_text(f"{70 * MIB}\n")
    (tmp_path / job / "memory.stat").write_text(f"anon {50 * MIB}\n{cache} {20 * MIB}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.available_memory() == 50 * MIB
    with pytest.raises(ls.InputError, match=r"the map needs about 1 GiB.*make it smaller"):
        memory.require_memory(2**30, "the map", "make it smaller")
