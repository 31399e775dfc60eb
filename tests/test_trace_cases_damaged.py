"""Cut, damaged, empty and foreign files are refused with their name and a place, or read with a note."""

import gzip
import random
import re
import shutil

import pytest
from oracles import notes

from hpcperf import HpcperfError

TRIALS = 25
ARCHIVES = ["ping-pong-papi", "eztrace-late-sender"]
CALI = ["caliper/mpi-event-trace/rank-0.cali", "caliper/lulesh-spot/example-profile.cali"]
JSON_SPLIT = "caliper-json-split/cpi-samples/cpi-callpath-profile.json"
KINETO = "chrome-trace/kineto-cupti-counters/benchmark_result_924719_1679055439_trace.json.gz"
PLACE = (
    r", (the rows from |.*\.(def|evt), )?(byte|line|event|definition) [\d,]+: |, (top level|end of file|anchor file): "
)


def names_file_and_place(problem, name):
    return name in str(problem) and re.search(PLACE + r"|\.(def|evt): ", str(problem))


def content(shared_data, name):
    data = (shared_data / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def damaged(data, rng, letters):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 4])):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 9])] = bytes([rng.choice(letters)])
    return data


@pytest.fixture
def refusal(ingest):
    def refuse(path, **options):
        with pytest.raises(HpcperfError) as caught:
            ingest(path, **options)
        assert names_file_and_place(caught.value, path.name)
        return str(caught.value)

    return refuse


@pytest.fixture
def archive(request, shared_data, tmp_path):
    """A writable copy of an archive: its anchor."""
    folder = shutil.copytree(shared_data / "otf2" / request.param, tmp_path / "copy", copy_function=shutil.copyfile)
    for path in [folder, *folder.iterdir()]:
        path.chmod(0o755)
    return next(folder.glob("*.otf2"))


def files_of(anchor):
    return [anchor.with_suffix(".def"), *sorted(anchor.with_suffix("").iterdir())]


@pytest.mark.parametrize("form", [None, "otf2", "caliper", "caliper-json-split", "trace-event"])
@pytest.mark.parametrize("data", [b"", b" \n", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), b'{"a": [1, 2]}\n', b"[1, 2]"])
def test_empty_and_foreign_files(tmp_path, refusal, form, data):
    path = tmp_path / ("foreign.otf2" if form == "otf2" else "foreign.json")
    path.write_bytes(data)
    refusal(path, format=form)


@pytest.mark.parametrize("text", ['{"traceEvents": []}', "[]", "__rec=node,id=12,attr=10,data=1,parent=3\n"])
def test_files_without_events(write, refusal, text):
    refusal(write("nothing.txt", text), format="caliper" if "rec" in text else "trace-event")


def test_a_stray_byte_before_a_name_with_an_escape(write, refusal):
    refusal(write("t.json", '[{"ph": "X", "name": x"a\\n", "ts": 0, "dur": 1}]'))


@pytest.mark.parametrize("archive", ARCHIVES, indirect=True)
def test_an_archive_with_a_file_missing(archive, refusal):
    for path in files_of(archive):
        data = path.read_bytes()
        path.unlink()
        assert path.name in refusal(archive)
        path.write_bytes(data)


@pytest.mark.parametrize("archive", ARCHIVES[:1], indirect=True)
def test_score_p_without_its_mappings(archive, refusal):
    for path in archive.with_suffix("").glob("*.def"):
        path.unlink()
    assert "0.def" in refusal(archive)


@pytest.mark.parametrize("archive", ARCHIVES, indirect=True)
def test_an_archive_with_a_file_cut(archive, refusal):
    rng = random.Random(1)
    for path in [archive, *files_of(archive)]:
        data = path.read_bytes()
        # A cut just after these bytes looks like the end of a file.
        like_the_end = [match.end() for match in re.finditer(b"\x02\x01", data[:-2])]
        cuts = rng.sample(range(len(data)), 4) + like_the_end[::3]
        for cut in [0, len(data) - 2, *cuts]:
            path.write_bytes(data[:cut])
            assert path.name in refusal(archive), cut
        path.write_bytes(data)


@pytest.mark.parametrize("archive", ARCHIVES, indirect=True)
def test_an_archive_with_wrong_bytes(archive, ingest):
    rng = random.Random(2)
    for _ in range(TRIALS):
        path = rng.choice([archive, *files_of(archive)])
        data = path.read_bytes()
        path.write_bytes(damaged(data, rng, range(256)))
        try:
            ingest(archive)
        except HpcperfError as problem:
            assert names_file_and_place(problem, archive.name)
        path.write_bytes(data)


@pytest.mark.parametrize("name", [JSON_SPLIT, KINETO, "compressed"])
def test_cut_json_is_refused(shared_data, tmp_path, refusal, name):
    data = (shared_data / KINETO).read_bytes() if name == "compressed" else content(shared_data, name).rstrip()
    for cut in [1, len(data) - 1, *random.Random(3).sample(range(len(data)), TRIALS)]:
        (tmp_path / "cut.json").write_bytes(data[:cut])
        refusal(tmp_path / "cut.json")


@pytest.mark.parametrize("name", CALI)
def test_cut_caliper_is_refused_in_mid_line_and_noted_between_lines(shared_data, tmp_path, ingest, refusal, name):
    data, path, rng = content(shared_data, name), tmp_path / "cut.cali", random.Random(4)
    for cut in rng.sample(range(data.rindex(b"__rec=globals")), TRIALS):
        if data[cut - 1 : cut] != b"\n":
            path.write_bytes(data[:cut])
            refusal(path)
    for cut in [len(data) - 1, *(data.index(b"\n", rng.randrange(2500, len(data) - 99)) + 1 for _ in range(3))]:
        path.write_bytes(data[:cut])
        assert "may be cut off" in notes(ingest(path))


@pytest.mark.parametrize("name", [*CALI, JSON_SPLIT, KINETO])
def test_text_with_wrong_bytes(shared_data, tmp_path, ingest, name):
    data, path, rng = content(shared_data, name), tmp_path / "damaged.txt", random.Random(5)
    if name == KINETO:
        data = data[: data.index(b"},\n  {", 20_000)] + b"}]}"
    for _ in range(TRIALS):
        path.write_bytes(damaged(data, rng, b'\\"{}[],=:\n\0\xff-9e.'))
        try:
            ingest(path)
        except HpcperfError as problem:
            assert names_file_and_place(problem, path.name)
