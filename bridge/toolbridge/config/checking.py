"""Checks part of a config against its model, and words each mistake so that it can be fixed."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from toolbridge.core.errors import ConfigError

Model = TypeVar("Model", bound=BaseModel)

_FIXES = {
    "missing": "is missing; add it",
    "tuple_type": 'must be a list; write it as ["a", "b"]',
    "dict_type": 'must be an object; write it as {"name": "value"}',
    "model_type": 'must be an object; write it as {"name": "value"}',
    "string_type": "must be text; put it in quotes",
    "too_short": "is empty; give it a value",
}


def check(model: type[Model], value: Any, key: str = "") -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise ConfigError("; ".join(_word(model, problem, key) for problem in error.errors())) from None


def refuse_misspellings(names: Iterable[str], known: Collection[str], key: str = "") -> None:
    """Other programs' settings may share the file, but a near miss of one of ours is a typing slip."""
    for name in names:
        if name not in known and (meant := _nearest(name, known, cutoff=0.75)):
            raise ConfigError(f'{_join(key, name)}: is not a setting; did you mean "{meant}"?')


def _word(model: type[BaseModel], problem: ErrorDetails, key: str) -> str:
    *parents, last = problem["loc"] or ("",)
    fix = _FIXES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").replace(
        "Input should", "must"
    )
    if problem["type"] == "extra_forbidden":
        known = list(_model_at(model, parents).model_fields)
        meant = _nearest(str(last), known, cutoff=0.6)
        fix = "is not a setting; " + (
            f'did you mean "{meant}"?' if meant else f"use one of {', '.join(known)}"
        )
    return f"{_join(key, *parents, last)}: {fix}"


def _model_at(model: type[BaseModel], path: Iterable[str | int]) -> type[BaseModel]:
    for step in path:
        if isinstance(step, str) and (field := model.model_fields.get(step)):
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(
                (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), model
            )
    return model


def _nearest(name: str, known: Collection[str], cutoff: float) -> str | None:
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[near[0]] if near else None


def _join(*steps: str | int) -> str:
    return ".".join(str(step) for step in steps if step != "")
