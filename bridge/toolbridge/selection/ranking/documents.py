"""The text of each tool that ranking reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolbridge.core import schemas
from toolbridge.core.tools import Tool
from toolbridge.selection.ranking.words import NOT_LATIN, sentences, words

_MAX_FIELD = 4000
_MAX_DEPTH = 3
# Reading more of these two finds no more tools, and a first start spends its time on reading.
_VIEWED_PARAMETERS = 200
_VIEWED_DESCRIPTION = 300


@dataclass(frozen=True)
class Document:
    """One tool's searchable text. What most tools of its server repeat is kept apart, as `boilerplate`."""

    server: str
    name: str
    summary: str
    description: str
    boilerplate: str
    parameter_names: str
    parameters: str
    """Names, descriptions and choices."""
    required: str
    """The same, for the required parameters alone."""

    def views(self) -> list[str]:
        """Texts for the English model, the fullest first. Together they rank better than any one."""
        title = f"{self.server} {self.name}"
        views = [
            f"{title}: {self.description} {self.parameter_names}",
            title,
            f"{self.name}: {self.summary}",
            f"{self.name}: {self.parameters[:_VIEWED_PARAMETERS]}",
            self.description[:_VIEWED_DESCRIPTION] or self.name,
        ]
        return [NOT_LATIN.sub(" ", view) for view in views]


def documents(tools: Sequence[Tool]) -> list[Document]:
    sizes = Counter(tool.server for tool in tools)
    uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    parts = [(tool, sentences(tool.description[:_MAX_FIELD]), _parameters(tool)) for tool in tools]
    for tool, prose, parameters in parts:
        uses[tool.server].update({*prose, *parameters})
    return [
        _document(tool, prose, parameters, uses[tool.server], max(2, sizes[tool.server] // 2))
        for tool, prose, parameters in parts
    ]


def _document(
    tool: Tool, prose: list[str], parameters: dict[str, str], uses: Counter[str], most: int
) -> Document:
    own_prose = [sentence for sentence in prose if uses[sentence] <= most]
    own = {name: text for name, text in parameters.items() if uses[name] <= most}
    listed = tool.input_schema.get("required")
    required = [text for name, text in own.items() if isinstance(listed, list) and name in listed]
    return Document(
        server=" ".join(words(tool.server)),
        name=" ".join(words(tool.tool)),
        summary=own_prose[0] if own_prose else "",
        description=" ".join(own_prose),
        boilerplate=" ".join(sentence for sentence in prose if uses[sentence] > most),
        parameter_names=", ".join(" ".join(words(name)) for name in own)[:_MAX_FIELD],
        parameters=" ".join(own.values())[:_MAX_FIELD],
        required=" ".join(required)[:_MAX_FIELD],
    )


def _parameters(tool: Tool) -> dict[str, str]:
    properties = schemas.inline_references(tool.definition["function"]["parameters"])["properties"]
    return {name: " ".join((name, *_texts(schema, 0))) for name, schema in properties.items()}


def _texts(schema: object, depth: int) -> Iterator[str]:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return
    if isinstance(description := schema.get("description"), str):
        yield description
    if isinstance(choices := schema.get("enum"), list):
        yield from (choice for choice in choices if isinstance(choice, str))
    if isinstance(properties := schema.get("properties"), dict):
        for name, child in properties.items():
            yield name
            yield from _texts(child, depth + 1)
    options = schema.get("anyOf") or schema.get("oneOf")
    for child in (schema.get("items"), *(options if isinstance(options, list) else ())):
        yield from _texts(child, depth + 1)
