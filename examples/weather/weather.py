"""A function as a tool server: toolbridge-tools host weather.py

The readings are made up, so that the example needs no account and no network.
"""

from dataclasses import dataclass

from toolbridge_tools import ToolError, read_only


@dataclass
class Weather:
    temperature_c: int
    sky: str


_READINGS = {
    "berlin": Weather(temperature_c=3, sky="overcast"),
    "lisbon": Weather(temperature_c=15, sky="sunny"),
    "tokyo": Weather(temperature_c=8, sky="light rain"),
}


@read_only
def get_weather(city: str) -> Weather:
    """Get the current weather in a city.

    Args:
        city: The city's name in English, for example Berlin.
    """
    if reading := _READINGS.get(city.strip().lower()):
        return reading
    raise ToolError(f"No weather for {city}. Use one of: {', '.join(map(str.title, _READINGS))}.")
