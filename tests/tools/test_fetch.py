"""Every address that is fetched here is one of this module's own loopback servers."""

import gzip
import re
import socket

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.programs import free_port
from toolbridge_tools import SetupError
from toolbridge_tools.addresses import AddressGuard
from toolbridge_tools.fetch.server import fetch_tools, split_into_parts
from tools.processes import stdio_server
from tools.site import running

ARTICLE = """<html><head><title>Tea</title><style>p {}</style></head><body>
<nav><a href="/">Home</a></nav><script>track()</script>
<h2>Brewing</h2><p>See <a href="../green_tea">green tea</a>.<p hidden>Unseen
<ul><li>Boil<li>Pour</ul><table><tr><th>Tea<th>°C<tr><td>Green<td>80</table></body></html>"""


@pytest.fixture
def site():
    with running("127.0.0.1") as site:
        yield site


@pytest.fixture(scope="module")
def fetch():
    with stdio_server("fetch", "--allow", "127.0.0.1") as server:
        yield server


def test_is_a_read_of_the_open_world(fetch):
    assert fetch.effects() == {"fetch": "read"}
    assert fetch.tools["fetch"].annotations.open_world_hint


def test_a_page_becomes_markdown_with_whole_links(fetch, site):
    page = site.serve("/tea/brewing/", ARTICLE.encode())
    moved = site.serve("/old", status=301, headers={"Location": page})
    assert fetch.text("fetch", url=moved) == (
        f"# Tea\n\n## Brewing\n\nSee [green tea](http://127.0.0.1:{site.server_port}/tea/green_tea).\n\n"
        "- Boil\n- Pour\n\n| Tea | °C |\n| --- | --- |\n| Green | 80 |"
    )


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("<p>Привет".encode("cp1251"), "text/html; charset=windows-1251"),
        ('<meta charset="koi8-r"><p>Привет'.encode("koi8-r"), "text/html"),
        ("<p>Привет".encode(), "text/html"),
        ("Привет".encode("utf-8-sig"), "text/plain"),
        ("Привет".encode(), "application/ld+json"),
    ],
)
def test_character_sets(fetch, site, body, content_type):
    assert fetch.text("fetch", url=site.serve("/", body, content_type)) == "Привет"


@pytest.mark.parametrize(
    ("text", "encoding", "content_type"),
    [
        ("“5 €”", "cp1252", "text/html; charset=ISO-8859-1"),
        ("朱镕基", "gbk", "text/html; charset=gb2312"),
        ("①日本語", "cp932", "text/html; charset=Shift_JIS"),
        ("café", "utf-8-sig", "text/html; charset=iso-8859-1"),
        ('["<meta charset=koi8-r>", "é"]', "utf-8", "application/json"),
        ("café", "utf-16", "text/plain"),
        ("café", "utf-8", "text/plain; charset=utf8mb4"),
        ('<?xml version="1.0" encoding="windows-1251"?><a>Привет</a>', "cp1251", "application/rss+xml"),
    ],
)
def test_loosely_labelled_pages_read_as_in_a_browser(fetch, site, text, encoding, content_type):
    assert fetch.text("fetch", url=site.serve("/", text.encode(encoding), content_type)) == text


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<head><title>T</title><main><p>No body tag</main>", "# T\n\nNo body tag"),
        ("10<sup>6</sup>", "10<sup>6</sup>"),
        (
            "<details><summary>Why?</summary>So.</details><button>A</button><button>B</button>",
            "Why?\n\nSo.\n\nA B",
        ),
        ("<p hidden=until-found>Folded</p><dialog>Cookies</dialog>", "Folded"),
        ("<pre><code class='hl language-py'>a = 1</code></pre>", "```py\na = 1\n```"),
        ("<a href='/a b(1'>x</a> <a href='javascript:go()'>y</a>", "[x](SITE/a%20b%281) y"),
        ("<meta http-equiv=Refresh content='0; URL=/new'>", "[Redirect](SITE/new)"),
        (
            "<title>App</title><div id=root></div>",
            "[The page has no text. It may need JavaScript, which is not run.]",
        ),
        pytest.param("<font size=2>a" * 600, "a" * 600, id="unclosed fonts"),
        (
            "<table><tr><th>A<th>B<tr><td rowspan=2>x|y<td>1<tr><td>2</table>",
            "| A | B |\n| --- | --- |\n| x\\|y | 1 |\n|  | 2 |",
        ),
        (
            "<table><tr><td><h1>Title</h1><p>Text</p><table><tr><th>A<tr><td>1</table></table>",
            "# Title\n\nText\n\n| A |\n| --- |\n| 1 |",
        ),
    ],
)
def test_html_as_sites_write_it_keeps_its_meaning(fetch, site, html, markdown):
    url = site.serve("/", html.encode())
    assert fetch.text("fetch", url=url) == markdown.replace("SITE/", url)


def test_the_parts_of_a_long_page_come_from_one_download(fetch, site):
    text = "".join(f"line {number}\n" for number in range(5000))
    url = site.serve("/", text.encode(), "text/plain")
    parts = [fetch.text("fetch", url=url, part=part) for part in (1, 2, 3)]
    assert parts[0].endswith("[Part 1 of 3. Continue with part=2.]")
    assert "".join(re.sub(r"\n\[Part.*", "", part) for part in parts) == text
    assert "the last is part 3" in fetch.error("fetch", url=url, part=4)
    assert site.visits == 1


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 404}, "answered 404"),
        ({"content_type": "application/pdf"}, "gives application/pdf"),
        ({"body": None, "headers": {"Content-Length": "5000001"}}, "larger than 5 MB"),
        (
            {"body": gzip.compress(b"a" * 6_000_000), "headers": {"Content-Encoding": "gzip"}},
            "larger than 5 MB",
        ),
        ({"body": b"<br>" * 300_001}, "more than 300000 HTML tags"),
        ({"body": b"<div>" * 2000}, "nested too deeply"),
        ({"body": b"half", "headers": {"Content-Length": "8"}}, "download failed"),
        ({"status": 302, "headers": {"Location": "/"}}, "redirects more than 10"),
        ({"status": 302, "headers": {"Location": "file:///absent.txt"}}, "http or https"),
    ],
)
def test_failures_name_their_cause(fetch, site, page, cause):
    assert cause in fetch.error("fetch", url=site.serve("/", **page))


def test_bad_addresses_name_their_cause(fetch):
    assert "http or https" in fetch.error("fetch", url="file:///absent.txt")
    assert "http or https" in fetch.error("fetch", url="http://")
    assert "Cannot connect to 127.0.0.1" in fetch.error("fetch", url=f"http://127.0.0.1:{free_port()}")


def test_a_page_that_never_ends_is_given_up(site):
    with stdio_server("fetch", "--allow-private", "--timeout", "0.3") as fetch:
        assert "longer than 0.3 s" in fetch.error("fetch", url=site.serve("/", None))


def test_loopback_is_refused_by_default(site):
    site.serve("/")
    with stdio_server("fetch") as fetch:
        for host in ("127.0.0.1", "[::ffff:127.0.0.1]"):
            assert "private or loopback" in fetch.error("fetch", url=f"http://{host}:{site.server_port}/")
    assert site.visits == 0


def test_each_redirect_is_checked(fetch, site):
    with running("127.0.0.2") as private:
        url = site.serve("/", status=302, headers={"Location": private.serve("/")})
        assert "127.0.0.2 is a private or loopback" in fetch.error("fetch", url=url)
        assert private.visits == 0


@pytest.mark.parametrize(("allowed", "visits"), [([], 0), (["127.0.0.0/24"], 1)])
def test_a_name_is_judged_by_the_address_it_resolves_to(site, monkeypatch, allowed, visits):
    site.serve("/", b"inside", "text/plain")
    answer = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", site.server_address)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answer)
    (tool,) = fetch_tools(allowed, 20)
    result = anyio.run(tool.call, {"url": f"http://public.test:{site.server_port}/"}, {})
    assert ("inside" if visits else "private or loopback") in result.content[0].text
    assert site.visits == visits


@pytest.mark.pure
def test_which_addresses_count_as_public():
    """Arithmetic on addresses; no socket is opened."""
    guard = AddressGuard([])
    private = (
        "0.0.0.0 10.0.0.1 100.64.0.1 169.254.0.1 172.16.0.1 192.168.0.1 224.0.0.1 :: ::1 fd00::1 fe80::1"
    )
    wrapped = "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: ::10.0.0.1 fec0::1"
    assert [address for address in f"{private} {wrapped}".split() if guard.permits(address)] == []
    assert all(map(guard.permits, ["11.0.0.1", "2a00::1", "64:ff9b::11.0.0.1"]))
    with pytest.raises(SetupError, match="--allow"):
        AddressGuard(["intranet"])


@pytest.mark.pure
@settings(derandomize=True, database=None, deadline=None)
@given(st.text("a \n", max_size=80), st.integers(1, 20))
def test_parts_lose_nothing_and_keep_to_their_size(text, size):
    parts = split_into_parts(text, size)
    assert "".join(parts) == text
    assert max(map(len, parts)) <= size


def test_a_page_that_react_streams_is_read_in_order_whatever_its_headers(fetch, site):
    html = """<body><h1>Shop</h1><!--$?--><template id="B:0"></template><p>Loading…</p><!--/$--><p>Bye</p>
    <div hidden id="S:0"><p>Tea</p><template id="P:1"></template></div><div hidden id="S:1"><p>Cups</p></div>
    <div hidden id="menu">Unseen</div><script>$RS("S:1","P:1");$RC("B:0","S:0")</script></body>"""
    url = site.serve("/", html.encode(), headers={"Content-Security-Policy": "x" * 30_000})
    assert fetch.text("fetch", url=url) == "# Shop\n\nTea\n\nCups\n\nBye"
