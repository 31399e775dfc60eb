"""A table's times, in every spelling, to the nanosecond."""

import pytest
from test_tables import T0, S, by_series, exclusive, notes, read, rows_of, times  # noqa: F401

from hpcperf.model.errors import HpcperfError
from hpcperf.model.times import Clock

# ruff: noqa: F811

HOUR, DAY = 3600 * S, 86_400 * S
#: 2026-03-14 10:00:00 UTC
T14 = T0 + 13 * DAY
#: 2026-10-25 00:00:00 UTC, when Berlin's clocks first show 02:00.
AUTUMN = 1_792_886_400 * S


def table(*stamps, name="time"):
    return f"{name};power\n" + "".join(f"{stamp};{row}\n" for row, stamp in enumerate(stamps))


SPELLINGS = {
    "2026-03-14T10:00:00.123456789Z": 123_456_789,
    "2026-03-14 11:00:00,5+01:00": S // 2,
    "2026-03-14 15:30:00 +0530": 0,
    "2026-03-14 11:00:00 CET": 0,
    "2026-03-14 10:00:00.1234567896": 123_456_790,
    "2026-03-14": -10 * HOUR,
    "2026/03/14 10:00": 0,
    "2026-03-14_10-00-00": 0,
    "20260314T100000Z": 0,
    "20260314100000": 0,
    "14.03.2026 10:00": 0,
    "14/03/26 10:00": 0,
    "3/14/2026 10:00:00 PM": 12 * HOUR,
    "3/14/2026 12:00 AM": -10 * HOUR,
    "14 Mar 2026 10:00": 0,
    "14-Mar-26 10:00": 0,
    "March 14, 2026 10:00 am": 0,
    "Sat Mar 14 10:00:00 UTC 2026": 0,
    "14/Mar/2026:10:00:00 -0100": HOUR,
    "1773482400": 0,
    "1773482400.123456789": 123_456_789,
    "1773482400,25": S // 4,
    "1.7734824001e+09": S // 10,
    "1773482400123": 123_000_000,
    "1773482400123.456": 123_456_000,
    "1773482400123456": 123_456_000,
    "1773482400123456789": 123_456_789,
    "46095.4166666667": 0,
    "46095.41667": 0,
}


@pytest.mark.parametrize("stamp", SPELLINGS)
def test_spellings(read, stamp):
    part = read(table(stamp))
    assert (times(part), part.clock) == ([T14 + SPELLINGS[stamp]], Clock.UTC)


def test_spellings_may_be_mixed(read):
    part = read(table("2026-03-14 11:00", "2026-03-14T10:01:00Z", "14 Mar 2026 11:02"), tz="Europe/Berlin")
    assert times(part) == [T14, T14 + 60 * S, T14 + 120 * S]


@pytest.mark.parametrize(
    ("text", "rules", "expected", "clock"),
    [
        (table(0.1, 0.3, name="time (s)"), [], [S // 10, 3 * S // 10], Clock.RELATIVE),
        (table(1, "1,001", "2,5", name="time_us"), [], [1000, 1001, 2500], Clock.RELATIVE),
        (table("500ms", "2.5s", "1 min"), [], [S // 2, 5 * S // 2, 60 * S], Clock.RELATIVE),
        ("time,power\nh,W\n0.5,1\n", [], [HOUR // 2], Clock.RELATIVE),
        (table(0, 15), ["time=time[min]"], [0, 900 * S], Clock.RELATIVE),
        (table(2 * S, 3 * S, name="time [ns]"), [], [2 * S, 3 * S], Clock.RELATIVE),
        (table(1772359200, "", 1772359201, name="time (s)"), [], [T0, T0 + S], Clock.UTC),
        (table(0, 15), [], [0, 15 * S], Clock.ORDER),
        (table(45000.25, 45001.25), [], [45_000_250 * 10**6, 45_001_250 * 10**6], Clock.ORDER),
        (table(0, S, 2 * S, 3 * S, 4 * S), [], [0, S, 2 * S, 3 * S, 4 * S], Clock.ORDER),
        (table(*range(1100), 10**11), [], [*range(1100), 10**11], Clock.ORDER),
        (table(46095.5), ["time=time[excel]"], [T14 + 2 * HOUR], Clock.UTC),
        (table("23:59:59", "00:00:01.5"), [], [DAY - S, DAY + 3 * S // 2], Clock.RELATIVE),
        (table("00:00:01", "00:00:00", "23:59:59"), [], [-S, 0, S], Clock.RELATIVE),
        (table("14.03.2026 1000"), ["time=time[%d.%m.%Y %H%M]"], [T14], Clock.UTC),
        ("d,hm,power\n20260314,1000,1\n", ["d=time", "hm=time[%Y%m%d %H%M]"], [T14], Clock.UTC),
        ("year,month,day,hour,power\n2026,3,14,10,1\n2026,3,14,11,1\n", [], [T14, T14 + HOUR], Clock.UTC),
        ("date,hour,minute,power\n2026-03-14,10,0,1\n2026-03-14,10,5,1\n", [], [T14, T14 + 300 * S], Clock.UTC),
        ("date,hour,power\n01/03/2026,10:00,1\n", ["time=time[dmy]"], [T0], Clock.UTC),
        ("time_s,energy,started\n1,1772359200,2026-01-01\n", [], [S], Clock.RELATIVE),
    ],
    ids=lambda value: str(value)[:30],
)
def test_units_and_clocks(read, text, rules, expected, clock):
    part = read(text, column=rules, tiny=max(len(text) // 4, 8))
    assert (times(part), part.clock) == (expected, clock)
    assert ("--column 'time=time[s]'" in notes(part)) == (clock == Clock.ORDER)


def test_zones(read):
    assert "read as UTC" in notes(read(table("2026-03-14 10:00")))
    assert times(read(table("2026-03-14 06:00"), tz="America/New_York")) == [T14]
    assert times(read(table("2026-03-14 10:00", name="Time (UTC)"), tz="America/New_York")) == [T14]
    assert times(read(table("2026-03-14 18:00 CST"), tz="Asia/Shanghai")) == [T14]
    with pytest.raises(HpcperfError, match=r"'CST'.*--tz"):
        read(table("2026-03-14 18:00 CST"))


def test_day_and_month_are_told_from_the_whole_file(read):
    early = ["01/03/2026 10:00"] * 1100
    assert times(read(table(*early, "14/03/2026 10:00"), tiny=5000))[0] == T0
    assert times(read(table(*early, "01/14/2026 10:00"), tiny=5000))[0] == T0 - 57 * DAY
    with pytest.raises(HpcperfError, match=r"line 2: .*'01/03/2026'.*--column 'time=time\[dmy\]'"):
        read(table(*early))
    assert times(read(table("03/01/2026 10:00"), column=["time=time[mdy]"])) == [T0]
    assert times(read(table("01.03.2026 10:00"))) == [T0]
    with pytest.raises(HpcperfError, match="line 3: '03/14/2026' is not in the order"):
        read(table("13/03/2026", "03/14/2026"))


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("minutes", [20, 60])
def test_the_autumn_hour_is_placed_by_order_within_each_series(read, newest_first, minutes):
    offsets = range(-60, 180, minutes)
    shown = {offset: offset + (120 if offset < 60 else 60) for offset in offsets}
    rows = [f"2026-10-25 {shown[at] // 60:02}:{shown[at] % 60:02},{node},{at}\n" for at in offsets for node in "ab"]
    part = read("time,node,power\n" + "".join(rows[:: -1 if newest_first else 1]), tz="Europe/Berlin")
    assert list(by_series(part, "time").values()) == [[AUTUMN + offset * 60 * S for offset in offsets]] * 2
    assert list(by_series(part, "value").values()) == [list(offsets)] * 2


def test_the_spring_gap(read):
    part = read(table("2024-03-31 01:30", "2024-03-31 02:30", "2024-03-31 03:30"), tz="Europe/Berlin")
    assert times(part) == [1_711_845_000 * S, 1_711_848_600 * S]
    assert "first at line 3" in notes(part)


def test_intervals_across_a_change_of_the_clocks_and_midnight(read):
    assert exclusive(read("start,end,region\n2026-10-25 02:50,2026-10-25 02:10,f\n", tz="Europe/Berlin")) == {
        (0, "f"): 1200 * S
    }
    part = read("date,start,end,region\n2026-03-14,23:00,01:00,f\n")
    assert rows_of(part, "states", 0)["time"].tolist() == [T14 + 13 * HOUR, T14 + 15 * HOUR]
    nested = "start,end,region\n" + "".join(
        f"2026-10-25 02:{a},2026-10-25 02:{b},{b}\n" for a, b in [(11, 12), (10, 13), (10, 20)]
    )
    assert exclusive(read(nested, tz="Europe/Berlin"), "region") == {
        (0, "12"): 60 * S,
        (0, "13"): 120 * S,
        (0, "20"): 420 * S,
    }
    two_dates = "start date,start time,end date,end time,region\n2026-03-14,10:00,2026-03-16,11:00,f\n"
    assert exclusive(read(two_dates)) == {(0, "f"): 49 * HOUR}
    assert exclusive(read("start,end,region\n23:59:00,00:01:00,f\n")) == {(0, "f"): 120 * S}


@pytest.mark.parametrize("stated", ["parsec", "%Q", "%H:%M"])
def test_a_wrong_way_to_read_times_is_refused(read, stated):
    with pytest.raises(HpcperfError, match="format"):
        read(table(1), column=[f"time=time[{stated}]"])
