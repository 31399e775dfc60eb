"""A segment whose whole directory is gone, as after a purge of a scratch file system, never goes unnoticed."""

import re
import shutil

import pytest
from samples import answers, series, trace

import hpcperf
from hpcperf import HpcperfError

ENERGY = "SELECT sum(energy)"


@pytest.fixture
def logs(write):
    """Each adds 1,000 J."""
    return [write(f"{n}.csv", series("node,power (W)", *[(t, f"n{n}", 100) for t in range(11)])) for n in range(3)]


@pytest.fixture
def root(tmp_path, logs):
    for log in logs:
        hpcperf.ingest(tmp_path / "store", log)
    return tmp_path / "store"


def folders(root):
    return [segment.folder for segment in hpcperf.open(root)._catalog.segments]


def follow_the_advice(root):
    with pytest.raises(HpcperfError) as refusal:
        hpcperf.open(root)
    store, source = re.search(r"`hpcperf remove (\S+) --source (\S+)`", str(refusal.value)).groups()
    hpcperf.remove(store, source=source)


@pytest.mark.parametrize("lost", [0, 2], ids=["oldest", "latest"])
def test_a_loss_is_named_until_it_is_given_up(root, logs, lost):
    folder = folders(root)[lost]
    shutil.rmtree(folder)
    for action in (hpcperf.open, lambda store: hpcperf.ingest(store, logs[lost])):
        with pytest.raises(HpcperfError, match=rf"{folder.name}: .* deleted, and held {lost}\.csv"):
            action(root)
    assert [row["problem"].partition(": ")[0] for row in hpcperf.check(root).rows()] == [str(folder)]
    follow_the_advice(root)
    assert (answers(hpcperf.open(root), ENERGY), hpcperf.check(root).rows()) == ([(2000,)], [])
    assert answers(hpcperf.ingest(root, logs[lost]), ENERGY) == [(3000,)]


def test_a_copy_restores_it_but_counts_nothing_once_it_is_given_up(root, logs, tmp_path):
    folder = folders(root)[1]
    folder.rename(tmp_path / "aside")
    assert len(hpcperf.check(root)) == 1
    (tmp_path / "aside").rename(folder)
    assert answers(hpcperf.open(root), ENERGY) == [(3000,)]
    folder.rename(tmp_path / "aside")
    follow_the_advice(root)
    (tmp_path / "aside").rename(folder)
    assert answers(hpcperf.open(root), ENERGY) == [(2000,)]


def test_a_glob_gives_up_only_what_is_lost(root):
    for folder in folders(root)[1:]:
        shutil.rmtree(folder)
    with pytest.raises(HpcperfError, match="2 segments are gone"):
        hpcperf.open(root)
    assert len(hpcperf.check(root)) == len(hpcperf.remove(root, source=root / "segments" / "*")) == 2
    assert answers(hpcperf.open(root), ENERGY) == [(1000,)]


def test_what_was_removed_may_be_deleted_but_not_its_removal(root, logs):
    hpcperf.remove(root, source=logs[0])
    hpcperf.remove(root, source=logs[1])
    first, *_, last_removal = folders(root)
    shutil.rmtree(first)
    assert (answers(hpcperf.open(root), ENERGY), hpcperf.check(root).rows()) == ([(1000,)], [])
    shutil.rmtree(last_removal)
    with pytest.raises(HpcperfError, match="held the removal of earlier imports"):
        hpcperf.open(root)
    follow_the_advice(root)
    assert answers(hpcperf.open(root), ENERGY) == [(2000,)]


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_the_next_import_makes_a_lost_ledger_anew(root, write, harm):
    harm(root / "zarr.json")
    assert answers(hpcperf.open(root), ENERGY) == [(3000,)]
    hpcperf.ingest(root, write("t.json", trace(0, ("main", 0, 1))))
    shutil.rmtree(folders(root)[0])
    with pytest.raises(HpcperfError, match="has been deleted"):
        hpcperf.open(root)
