"""Tables as people save them give the values of the clean one, or a refusal that names the line and the remedy."""

import datetime as dt
import gzip
import subprocess
import sys

import openpyxl
import pytest
from test_tables import T0, S, notes, read, times, units, values  # noqa: F401

from hpcperf.model.errors import HpcperfError

# ruff: noqa: F811

HEADER = "time,node,power (W),temp (°C)\n"
ROWS = [
    "2026-03-01 10:00:00,n1,1250.5,-2.5\n",
    "2026-03-01 10:01:00,n1,980,40\n",
    "2026-03-01 10:02:00,n1,1100.25,41.125\n",
]
BODY = "".join(ROWS)
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(lambda line: "".join(f"{cell:>22}" for cell in line.split(","))),
    "markdown": "```\n" + each_line(lambda line: f"| {line.replace(',', ' | ')} |").replace("\n", "\n|-|-|-|-|\n", 1),
    "decimal commas": GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250").replace("1100", "1.100"),
    "thousands spaces": GERMAN.replace("1250", "1\u202f250").replace("1100", "1\xa0100"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"').replace("1100.25", "1'100.25"),
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '", "') + '"', GERMAN),
    "padded": CLEAN.replace(",", " , "),
    "minus sign": CLEAN.replace("-2.5", "−2.5"),
    "bracketed minus": CLEAN.replace("-2.5", "(2.5)"),
    "trailing minus": CLEAN.replace("-2.5", "2.5-"),
    "exponent": CLEAN.replace("1250.5", "1.2505E+03"),
    "title": "Power, hall 2\n\nDate,2026-03-02,,\nTime,10:00,,\n" + CLEAN,
    "comments": "# logger 1.2\n#" + HEADER + ROWS[0] + "# restarted, 10:01\n" + ROWS[1] + ROWS[2],
    "group names": ",,Readings,\n" + CLEAN,
    "names below groups": "time,node,Readings,\n,,power (W),temp (°C)\n" + BODY,
    "units row": "time,node,power,temp\n,-,[W],°C\n" + BODY,
    "units in cells": "time,node,power,temp\n" + each_line(lambda row: " W,".join(row.rsplit(",", 1)) + "°C", BODY),
    "mixed units": CLEAN.replace("980", "0.98 kW").replace(",40", ",104 °F"),
    "empty rows": HEADER + "\n" + ROWS[0] + "  \n,,,\n" + ROWS[1] + ROWS[2] + "\n,,,\n",
    "trailing separators": each_line(lambda line: line + ","),
    "trailing separators in rows": HEADER + each_line(lambda line: line + ",,", BODY),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "one trailing separator": CLEAN.replace(",40", ",40,"),
    "repeated header": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + HEADER + ROWS[2],
    "newest first": HEADER + "".join(reversed(ROWS)),
    "pandas index": "," + HEADER + "".join(f"{n},{row}" for n, row in enumerate(ROWS)),
    "reversed columns": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "date and time": "Date,Time" + HEADER[4:] + BODY.replace(" ", ","),
    "line break in a name": CLEAN.replace("power (W)", '"power\n(W)"'),
    "upper case": CLEAN.replace("time,node", "TIME,Node"),
}


def assert_clean(part):
    assert values(part) == {"power n1": [1250.5, 980, 1100.25], "temp n1": pytest.approx([-2.5, 40, 41.125], abs=1e-12)}
    assert (times(part), units(part)) == ([T0, T0 + 60 * S, T0 + 120 * S], {"power": "W", "temp": "degC"})


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, form):
    part = read(FORMS[form])
    assert_clean(part)
    assert "dropped" not in [note.level for note in part.notes]


@pytest.mark.parametrize(
    "bad",
    [
        "Total,,3330.75,\n",
        "Interrupted, exiting\n",
        "2026-03-01 10:03:00,n1,11",
        "2026-03-01 10:03:00,n1,1,2,3\n",
        "2026-13-01 10:03:00,n1,1,2\n",
        '2026-03-01 10:03:00,"n1,1,2\n',
        '2026-03-01 10:03:00,n"1,"1,2\n',
    ],
)
@pytest.mark.parametrize("line", [2, 4, 5])
def test_a_bad_line_is_reported_by_number(read, bad, line):
    lines = [HEADER, *ROWS]
    lines.insert(line - 1, bad if line == 5 else bad.rstrip() + "\n")
    part = read("".join(lines))
    assert_clean(part)
    assert [(note.count, note.example.split(":")[0]) for note in part.notes if note.level == "dropped"] == [
        (1, f"first at line {line}")
    ]


def test_lines_keep_their_numbers_below_a_cell_with_line_breaks(read):
    part = read('time_s,comment,power\n0,"a\nb,\nc",1\n1,5" disk,2\n2,,oops\n3,,4\n')
    assert values(part) == {"power": [1, 2, None, 4]}
    assert "first at line 6: 'oops'" in notes(part)


def test_a_last_line_cut_within_its_last_cell(read):
    text = "time_s,power\n" + "".join(f"{t},250.25\n" for t in range(30))
    assert values(read(text.rstrip()))["power"] == [250.25] * 30
    part = read(text[:-5])
    assert values(part)["power"] == [250.25] * 29
    assert "cut off (first at line 31)" in notes(part)


def test_repeated_names(read):
    assert values(read("time_s,Temp,Temp\n0,1,2\n")) == {"Temp": [1], "Temp_2": [2]}
    grouped = read(",CPU,,DRAM,\ntime_s,power,temp,power,temp\n0,1,2,3,4\n")
    assert values(grouped) == {"CPU power": [1], "CPU temp": [2], "DRAM power": [3], "DRAM temp": [4]}


def test_columns_named_by_numbers(read):
    assert values(read("time_s,0,1\n0,5,6\n")) == {"0": [5], "1": [6]}


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1,234", "2,5"], [1.234, 2.5]),
        (";", ["1,234", "2.5"], [1234, 2.5]),
        (";", ["1.234", "2,5"], [1234, 2.5]),
        (";", ["1.234", "1.234.567"], [1234, 1234567]),
        (",", ["1.234", "2.345"], [1.234, 2.345]),
    ],
)
@pytest.mark.parametrize("between", [0, 1200])
def test_the_rest_of_the_file_settles_a_doubtful_number(read, separator, cells, expected, between):
    column = [cells[0], *["7"] * between, cells[1]]
    text = f"time_s{separator}power\n" + "".join(f"{t}{separator}{cell}\n" for t, cell in enumerate(column))
    assert values(read(text, tiny=3000))["power"] == [expected[0], *[7] * between, expected[1]]


def test_a_number_that_stays_doubtful_takes_a_flag(read):
    text = "time_s;power (W)\n0;7\n1;1,234\n"
    with pytest.raises(HpcperfError, match=r"line 3: .*'1,234'.*--column 'power=power@decimal:comma'"):
        read(text)
    assert values(read(text, column=["power=power@decimal:comma"])) == {"power": [7, 1.234]}
    assert values(read(text, column=["power=power@decimal:point"])) == {"power": [7, 1234]}


def test_a_decimal_comma_far_below_a_doubtful_point_is_refused(read):
    with pytest.raises(HpcperfError, match=r"line 2: .*'1.234'"):
        read("time_s\tpower\n0\t1.234\n" + "1\t7\n" * 1200 + "2\t2,5\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        (HEADER, "line 1: the table has a header but no rows"),
        (HEADER + "\n,,,\n", "line 1: the table has a header but no rows"),
        (BODY, "line 1: no header names the columns. Name them with --header"),
        ("Dear colleague,\nthe cluster is down until 5 pm.\nRegards\n", r"line \d"),
        ("import os\n\nx = 1\nprint(x, 2)\n", r"line \d"),
        ("node,power\nn1,5\n", "line 1: none of the columns .* is a time.*hpcperf tune"),
        (HEADER + ROWS[0] + "oops,n1,1,2\n" * 5 + ROWS[1], "line 3: 5 of 7 rows cannot be read"),
        ("time_s,power (W)\n0,x\n1,y\n2,5\n", "line 2: 2 of 3 cells"),
        (CLEAN + "time,node,temp (°C),power (W)\n" + BODY, "line 5: the header changes"),
        (CLEAN.encode("cp1252"), "line 1: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        (CLEAN + BODY * 200 + "9" * 2**20 + "9\n", "line 605: the line is longer than the limit of 1,048,576"),
        (gzip.compress((CLEAN + BODY * 5000).encode())[:-20], "cut off"),
        (b"PAR1 and no more", "cut off"),
        (b"PK\x03\x04xl/ and no more", "cut off"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_refusals(read, text, message):
    with pytest.raises(HpcperfError, match=rf"^t\.csv.*{message}"):
        read(text)


def test_header_option(read):
    names = ["time", "node", "power (W)", "temp (°C)"]
    assert_clean(read(BODY, header=names))
    assert_clean(read("time,a,b,c\n" + BODY, header=names))
    with pytest.raises(HpcperfError, match="--header names 3 columns, but rows have 4 cells"):
        read(BODY, header=names[:3])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_with_notes_a_title_and_numbers_as_text(read, tmp_path):
    at = [dt.datetime(2026, 3, 1, 10, minute) for minute in range(3)]
    rows = [["Hall 2"], [], ["time", "node", "power (W)", "temp (°C)"], [at[0], "n1", "1.250,5", "-2,5"]]
    rows += [[str(at[1]), "n1", 980, 40], [at[2], "n1", 1100.25, 41.125], ["Total", None, 3330.75]]
    part = read(workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=[[None, *row] for row in rows]))
    assert_clean(part)
    assert "sheet 'Data', row 7" in notes(part)


def test_sheets_with_one_header_are_one_table(read, tmp_path):
    def sheet(*stamps):
        return [["time (s)", "power"], *([stamp, stamp] for stamp in stamps)]

    assert values(read(workbook(tmp_path / "t.xlsx", Jan=sheet(0, 1), Feb=sheet(2, 3)))) == {"power": [0, 1, 2, 3]}
    both = read(workbook(tmp_path / "t.xlsx", A=sheet(0, 1), B=sheet(0, 1), C=[["time", "temp"], [0, 1]]))
    assert values(both) == {"power sheet=A": [0, 1], "power sheet=B": [0, 1]}
    assert "were not read" in notes(both)


def test_importing_the_package_loads_no_table_library():
    code = "import sys, hpcperf.readers.tables; sys.exit(bool({'pandas', 'pyarrow', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_directory_gives_its_logs_of_readings_whatever_their_ending(ingest, write, tmp_path):
    rows = "".join(f"n1\t2026-03-02 1{hour}:00:00\t50\n" for hour in range(3))
    write("usage.txt", f"node\ttimestamp\tpower (W)\n{rows}")
    write("timings.txt", "size,time,power (W)\n1,0.5,900\n2,1.5,900\n")
    write("changes.txt", "Changes\n2026-03-01, first version\n2026-03-02, better time, we hope\n")
    store = ingest(tmp_path)
    assert store.ask("SELECT sum(energy) AS joules").rows() == [{"joules": 50 * 7200}]
    assert any("Passed over" in note and "changes.txt, timings.txt" in note for note in store.imported.notes)
