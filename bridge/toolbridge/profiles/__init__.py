"""How providers and clients differ, as rows of data. The code asks a profile, never for a vendor's name.

`providers` reads providers.toml into a `Profile`; `fitting` makes tools and histories fit one,
with `schema_rewriting` for the tools' schemas.
`refusals` reads refusals.toml, which says what a provider's error suggests.
`clients` reads clients.toml, which lists what chat UIs and agents add to a request.
"""

import tomllib
from importlib.resources import files
from typing import Any


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
