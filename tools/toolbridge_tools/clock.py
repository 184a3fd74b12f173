"""The `clock` server: the time in a zone, and conversion between zones."""

import difflib
import re
import unicodedata
import zoneinfo
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache

import tzlocal

from toolbridge_tools import ToolError, read_only
from toolbridge_tools.tool import Tool

_OFFSET = re.compile(r"(?:utc|gmt)?_?([-+])(\d{1,2})(?::?([0-5]\d))?")
_TIME = re.compile(
    r"(?:(?P<date>\d{4}-\d\d-\d\d)[t ]+)?"
    r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)? ?"
    r"(?:(?P<half>[ap])\.?m\.?)? ?(?P<offset>z|[-+]\d\d:?\d\d)?"
)
# People say "PST" all year and mean the time on the wall, so these name regions, not fixed offsets.
_REGIONS = {
    "America/New_York": "et est edt eastern",
    "America/Chicago": "ct cdt central",
    "America/Denver": "mt mst mdt mountain",
    "America/Los_Angeles": "pt pst pdt pacific san_francisco seattle",
    "Europe/Berlin": "cest central_european",
    "Europe/Moscow": "msk",
    "Asia/Kolkata": "india delhi new_delhi mumbai",
    "Asia/Shanghai": "china beijing",
    "Asia/Tokyo": "jst",
    "Asia/Hong_Kong": "hkt",
    "Asia/Singapore": "sgt",
    "Asia/Seoul": "kst",
    "Australia/Sydney": "aest aedt",
    "Pacific/Auckland": "nzst nzdt",
    "UTC": "z",
}
_AMBIGUOUS = {
    "bst": "Europe/London or Asia/Dhaka",
    "cst": "America/Chicago or Asia/Shanghai",
    "ist": "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem",
}


@read_only
def now(timezone: str | None = None) -> str:
    """Get the current date, time and day of the week in a time zone.

    Args:
        timezone: For example Asia/Tokyo or UTC. Leave out for local time.
    """
    return _describe(datetime.now(_zone(timezone)))


@read_only
def convert(time: str, from_timezone: str, to_timezone: str) -> str:
    """Convert a time from one time zone to another.

    Args:
        time: For example 15:30 (today) or 2027-03-14 15:30.
        from_timezone: For example Europe/London.
        to_timezone: For example Asia/Tokyo.
    """
    target = _zone(to_timezone)
    try:
        moment = _parse(time, _zone(from_timezone))
        if moment.astimezone(UTC).astimezone(moment.tzinfo) != moment:
            raise ToolError(
                f"{time} does not exist in {moment.tzinfo}: the clocks skip it. Use another time."
            )
        # When the clocks go back, one time on the wall is two moments.
        readings = {reading.utcoffset(): reading for reading in (moment, moment.replace(fold=1))}
        lines = [f"{_describe(each)} is {_describe(each.astimezone(target))}" for each in readings.values()]
    except (ValueError, OverflowError) as error:
        raise ToolError(f"Cannot read the time {time!r}: {error}. Write 15:30 or 2027-03-14 15:30.") from None
    if len(lines) > 1:
        lines.insert(0, "The clocks go back that night, so this time happens twice:")
    return "\n".join(lines)


def _describe(moment: datetime) -> str:
    written = moment.isoformat(" ", "seconds")
    clock = written[:19] if moment.second else written[:16]
    return f"{moment:%A} {clock} in {moment.tzinfo} (UTC{written[19:]})"


def _plain(text: str) -> str:
    """In lower case, without accents, and with ordinary spaces, digits and minus signs."""
    letters = (each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return " ".join("".join(letters).lower().replace("−", "-").split())


def _parse(text: str, zone: tzinfo) -> datetime:
    spelling = _plain(text)
    if spelling == "now":
        return datetime.now(zone)
    if not (found := _TIME.fullmatch({"noon": "12:00", "midnight": "0:00"}.get(spelling, spelling))):
        raise ValueError("unknown format")
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("am and pm need an hour from 1 to 12")
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    if found["offset"]:
        zone = _zone(found["offset"])
    day = date.fromisoformat(found["date"]) if found["date"] else datetime.now(zone).date()
    minute, second = int(found["minute"] or 0), int(found["second"] or 0)
    return datetime(day.year, day.month, day.day, hour, minute, second, tzinfo=zone)


def _zone(name: str | None) -> tzinfo:
    key = re.sub(r"(_standard|_daylight|_summer)?_time$", "", _plain(name or "").replace(" ", "_"))
    if key in ("", "local"):
        return tzlocal.get_localzone()
    if offset := _OFFSET.fullmatch(key):
        with suppress(ValueError):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-shift if offset[1] == "-" else shift)
    if key in _AMBIGUOUS:
        raise ToolError(f"{name} names several time zones. Use {_AMBIGUOUS[key]}.")
    names = _zone_names()
    area, _, city = key.rpartition("/")
    known = names.get(key) or names.get(city)
    # Asia/Beijing is Shanghai's time, but Australia/Eastern is not New York's.
    if known and (key in names or known.lower().startswith(f"{area}/")):
        return zoneinfo.ZoneInfo(known)
    close = [] if known else difflib.get_close_matches(city[:50], names, n=1, cutoff=0.8)
    advice = f"Did you mean {names[close[0]]}?" if close else "Use an IANA name such as Europe/Paris."
    raise ToolError(f"Unknown time zone {name!r}. {advice}")


@cache
def _zone_names() -> dict[str, str]:
    """IANA names by their lower-case spelling, by city and by common name."""
    zones = sorted(zoneinfo.available_timezones())
    return (
        {zone.rpartition("/")[2].lower(): zone for zone in reversed(zones)}
        | {zone.lower(): zone for zone in zones}
        | {alias: zone for zone, aliases in _REGIONS.items() for alias in aliases.split()}
    )


TOOLS = [Tool(now), Tool(convert)]
