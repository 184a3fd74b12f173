"""Turns HTML into Markdown, leaving out what a reader would not see or would skip."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from toolbridge_tools.errors import ToolError
from toolbridge_tools.fetch.tables import simplify_tables

# The parsed page takes memory by the tag, not by the byte.
MAX_TAGS = 300_000
# Not the whole head: where a page leaves out <body>, the parser may put its content there.
_CLUTTER = (
    "title, script, style, noscript, template, svg, iframe, nav, body > footer, dialog:not([open]), "
    "annotation, rt, rp, img[src^='data:'], [hidden]:not([hidden='until-found'])"
)
# The converter does not know that these stand apart, and would run their words together.
_BLOCKS = [
    "address",
    "aside",
    "center",
    "details",
    "fieldset",
    "figure",
    "footer",
    "form",
    "header",
    "legend",
    "main",
    "summary",
]
_SPACED = ["button", "label", "option"]
_URL_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29"})


def _code_language(block: Tag) -> str:
    classes = [*block.get_attribute_list("class"), *(block.code or block).get_attribute_list("class")]
    return next((found[1] for each in classes if (found := re.fullmatch(r"lang(?:uage)?-(\w+)", each))), "")


_CONVERTER = MarkdownConverter(
    heading_style="atx",
    bullets="-",
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
    code_language_callback=_code_language,
    # Unmarked, 10<sup>6</sup> would read 106.
    sup_symbol="<sup>",
    sub_symbol="<sub>",
)


def html_to_markdown(html: str, url: str) -> str:
    if html.count("<") > MAX_TAGS:
        raise ToolError(f"The page has more than {MAX_TAGS} HTML tags, the limit.")
    # Old pages open <font> on each line and never close it, which would nest too deeply.
    page = BeautifulSoup(re.sub(r"(?i)</?font\b[^<>]*>", "", html), "lxml")
    title = page.select_one("head > title")
    heading = " ".join(title.get_text().split()) if title else ""
    _link_refresh_target(page)
    _make_links_absolute(page, url)
    for element in page.select(_CLUTTER):
        element.extract()
    _keep_words_apart(page)
    simplify_tables(page)
    try:
        markdown = _CONVERTER.convert_soup(page).strip()
    except RecursionError:
        raise ToolError("The page's HTML is nested too deeply to convert.") from None
    return f"# {heading}\n\n{markdown}" if markdown and heading and not page.h1 else markdown


def _link_refresh_target(page: BeautifulSoup) -> None:
    """A static site moves a page with a meta tag, and may say nothing else."""
    refresh = page.select_one("meta[http-equiv='refresh' i][content]")
    if refresh and (target := re.search(r"(?i)url\s*=\s*['\"]?([^'\"]+)", str(refresh["content"]))):
        refresh.replace_with(page.new_tag("a", href=target[1], string="Redirect"))


def _make_links_absolute(page: BeautifulSoup, url: str) -> None:
    """The model can only follow a link that is a whole address."""
    for selector, attribute in (("base[href]", "href"), ("a[href]", "href"), ("img[src]", "src")):
        for element in page.select(selector):
            with suppress(ValueError):  # A malformed address stays as it was written.
                absolute = urljoin(url, str(element[attribute]).strip())
                element[attribute] = (
                    "" if absolute.startswith("javascript:") else absolute.translate(_URL_ESCAPES)
                )
                if element.name == "base":
                    url = absolute


def _keep_words_apart(page: BeautifulSoup) -> None:
    for element in page.find_all(_BLOCKS):
        element.name = "div"
    for element in page.find_all(_SPACED):
        element.append(" ")
