"""Turns HTML into Markdown, leaving out what a reader would not see or would skip."""

from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from toolbridge_tools.errors import ToolError

# The parsed page takes memory by the tag, not by the byte.
MAX_TAGS = 300_000
_CLUTTER = (
    "head, script, style, noscript, template, svg, iframe, nav, body > footer, [hidden], img[src^='data:']"
)
_CONVERTER = MarkdownConverter(
    heading_style="atx",
    bullets="-",
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
)


def html_to_markdown(html: bytes, charset: str | None, url: str) -> str:
    if html.count(b"<") > MAX_TAGS:
        raise ToolError(f"The page has more than {MAX_TAGS} HTML tags, the limit.")
    page = BeautifulSoup(html, "lxml", from_encoding=charset)
    title = page.select_one("head > title")
    heading = " ".join(title.get_text().split()) if title else ""
    _make_links_absolute(page, url)
    for element in page.select(_CLUTTER):
        element.extract()
    try:
        markdown = _CONVERTER.convert_soup(page).strip()
    except RecursionError:
        raise ToolError("The page's HTML is nested too deeply to convert.") from None
    return f"# {heading}\n\n{markdown}".strip() if heading and not page.h1 else markdown


def _make_links_absolute(page: BeautifulSoup, url: str) -> None:
    """The model can only follow a link that is a whole address."""
    for selector, attribute in (("base[href]", "href"), ("a[href]", "href"), ("img[src]", "src")):
        for element in page.select(selector):
            with suppress(ValueError):  # A malformed address stays as it was written.
                element[attribute] = absolute = urljoin(url, str(element[attribute]))
                if element.name == "base":
                    url = absolute
