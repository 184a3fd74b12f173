import re
from datetime import UTC, datetime

import pytest

from tools.processes import stdio_server


@pytest.fixture(scope="module")
def clock():
    with stdio_server("clock", env={"TZ": "Asia/Kathmandu"}) as server:
        yield server


def test_both_tools_only_read(clock):
    assert clock.effects() == {"now": "read", "convert": "read"}
    assert clock.tools["now"].input_schema["properties"]["timezone"]["type"] == "string"


def test_now_is_the_present_in_that_zone(clock):
    before = datetime.now(UTC).replace(microsecond=0)
    written = re.fullmatch(
        r"\w+day (.+) in Asia/Tokyo \(UTC\+09:00\)", clock.text("now", timezone="Asia/Tokyo")
    )
    assert before <= datetime.fromisoformat(f"{written[1]}+09:00") <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("written", "zone"),
    [
        (None, "Asia/Kathmandu"),
        ("", "Asia/Kathmandu"),
        ("utc", "UTC"),
        ("new york", "America/New_York"),
        ("Asia/Beijing", "Asia/Shanghai"),
        ("Pacific Time", "America/Los_Angeles"),
        ("Eastern Standard Time", "America/New_York"),
        ("São Paulo", "America/Sao_Paulo"),
        ("EST", "America/New_York"),
        ("GMT+3", "UTC+03:00"),
        ("-0330", "UTC-03:30"),
    ],
)
def test_zone_spellings(clock, written, zone):
    assert f" in {zone} (" in clock.text("now", timezone=written)


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("Europe/Berln", "Did you mean Europe/Berlin?"),
        ("Australia/Eastern", "Use an IANA name"),
        ("Europe/Cordoba", "Use an IANA name"),
        ("America/Portland", "Unknown time zone"),
        ("IST", "Asia/Kolkata"),
        ("UTC+99", "Unknown time zone"),
        ("../notes.txt", "Use an IANA name"),
    ],
)
def test_unknown_zones_get_advice(clock, written, advice):
    assert advice in clock.error("now", timezone=written)


@pytest.mark.parametrize(
    ("time", "in_tokyo"),
    [
        ("2027-01-15 15:30", "Saturday 2027-01-16 05:30"),
        ("2027-07-15T15:30:10", "Friday 2027-07-16 04:30:10"),
        ("2027-01-15 3:00\u202fPM", "Saturday 2027-01-16 05:00"),
        ("2027-01-15 3 PM", "Saturday 2027-01-16 05:00"),
        ("2027-01-15 12:05 a.m.", "Friday 2027-01-15 14:05"),
        ("2027-01-15T15:30:00Z", "Saturday 2027-01-16 00:30"),
    ],
)
def test_converts(clock, time, in_tokyo):
    answer = clock.text("convert", time=time, from_timezone="America/New_York", to_timezone="Asia/Tokyo")
    assert answer.endswith(f" is {in_tokyo} in Asia/Tokyo (UTC+09:00)")


def test_a_time_alone_needs_no_date(clock):
    assert " 21:00 in Asia/Tokyo" in clock.text(
        "convert", time="noon", from_timezone="UTC", to_timezone="Tokyo"
    )


def test_the_nights_when_clocks_change(clock):
    zones = {"from_timezone": "Europe/Berlin", "to_timezone": "UTC"}
    assert "does not exist" in clock.error("convert", time="2027-03-28 02:30", **zones)
    twice = clock.text("convert", time="2027-10-31 02:30", **zones)
    assert re.findall(r"(\S+) in UTC", twice) == ["00:30", "01:30"]


@pytest.mark.parametrize(
    "time", ["25:00", "13pm", "01/02/2027 10:00", "2027-02-30 10:00", "0001-01-01 00:00"]
)
def test_unreadable_times_get_an_example(clock, time):
    assert "Write 15:30" in clock.error("convert", time=time, from_timezone="Tokyo", to_timezone="UTC")
