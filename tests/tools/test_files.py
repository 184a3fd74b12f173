import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.processes import stdio_server

STYLES = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("files").resolve()
    for name in ("root", "second", "root-private"):
        (base / name).mkdir()
    (base / "root-private" / "secret.txt").write_text("secret\n")
    return base


@pytest.fixture(scope="module")
def files(base):
    with stdio_server("files", base / "root", base / "second") as server:
        yield server


@pytest.fixture
def root(base):
    yield base / "root"
    shutil.rmtree(base / "root")
    (base / "root").mkdir()


def fill(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def test_what_can_lose_content_is_destructive(files):
    assert files.effects() == {
        "read_file": "read",
        "list_files": "read",
        "search_files": "read",
        "write_file": "destructive",
        "edit_file": "destructive",
        "move_file": "write",
        "delete_file": "destructive",
    }


def test_read_only_offers_no_change(root):
    with stdio_server("files", root, "--read-only") as files:
        assert set(files.effects().values()) == {"read"}
        assert "Unknown tool" in files.error("write_file", path="a.txt", content="a")


def test_a_missing_folder_stops_the_start(refused_start, tmp_path):
    assert "absent is not a folder" in refused_start("files", tmp_path / "absent")


@pytest.mark.parametrize("saved", STYLES.values(), ids=STYLES)
def test_files_behave_alike_however_they_were_saved(files, root, saved):
    file = root / "a.txt"
    file.write_bytes(saved("один\ntwo\nthree\n"))
    assert files.text("read_file", path="a.txt") == "один\ntwo\nthree\n"
    assert files.text("read_file", path="a.txt", start_line=2, end_line=2) == "two\n"
    assert files.text("read_file", path="a.txt", start_line=-2) == "two\nthree\n"
    assert files.text("search_files", query="^(ОДИН|three)$", regex=True) == "a.txt:1: один\na.txt:3: three"
    files.text("edit_file", path="a.txt", old_text="один\ntwo", new_text="1\n\\2")
    assert file.read_bytes() == saved("1\n\\2\nthree\n")
    files.text("write_file", path="a.txt", content="new\ntext\n")
    assert file.read_bytes() == saved("new\ntext\n")


def test_what_cannot_be_read_is_explained(files, root):
    fill(root, {"folder/a.txt": "one\n", "image.png": "PNG\0"})
    os.mkfifo(root / "pipe")
    assert "does not exist" in files.error("read_file", path="absent.txt")
    assert "is a folder" in files.error("read_file", path="folder")
    assert "binary" in files.error("read_file", path="image.png")
    assert "not a regular file" in files.error("read_file", path="pipe")
    assert "NUL" in files.error("read_file", path="a\0")
    assert "has 1 lines" in files.error("read_file", path="folder/a.txt", start_line=2)
    assert "before start_line" in files.error("read_file", path="folder/a.txt", start_line=3, end_line=2)


def test_following_the_notes_reads_a_long_file_whole(files, root):
    content = "".join(f"line {number}\n" for number in range(20_000)) + "ж" * 250_000 + "\nend"
    fill(root, {"long.txt": content})
    read, position = "", {}
    while note := re.search(
        r"\n\[The (file|line) goes on.*\]$", text := files.text("read_file", path="long.txt", **position)
    ):
        read += text[: note.start() + (note[1] == "file")]
        position = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", note[0])}
    assert read + text == content


@pytest.mark.parametrize(
    "path",
    [
        "../root-private/secret.txt",
        "{base}/root-private/secret.txt",
        "absent/../../root-private/secret.txt",
        "door/secret.txt",
        "door/new.txt",
        "door/../root-private/secret.txt",
        "loop/../door/secret.txt",
        "..",
    ],
)
def test_no_tool_leaves_the_roots(files, base, root, path):
    fill(root, {"a.txt": "a"})
    (root / "door").symlink_to(base / "root-private")
    (root / "loop").symlink_to("loop")
    path = path.format(base=base)
    for tool, arguments in [
        ("read_file", {"path": path}),
        ("list_files", {"path": path}),
        ("search_files", {"path": path, "query": "secret"}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old_text": "secret", "new_text": "x"}),
        ("move_file", {"source": path, "destination": "b.txt"}),
        ("move_file", {"source": "a.txt", "destination": path}),
        ("delete_file", {"path": path}),
    ]:
        assert re.search("outside the served folders|loop of", files.error(tool, **arguments))
    assert {file.name: file.read_text() for file in (base / "root-private").iterdir()} == {
        "secret.txt": "secret\n"
    }


def test_links_that_lead_outside_can_only_be_listed_and_removed(files, base, root):
    (root / "door").symlink_to(base / "root-private")
    (root / "link").symlink_to(base / "root-private" / "secret.txt")
    (root / "dangling").symlink_to(base / "root-private" / "new.txt")
    assert "outside" in files.error("read_file", path="link")
    assert "outside" in files.error("write_file", path="dangling", content="x")
    assert files.text("search_files", query="secret") == "No matches."
    assert files.text("list_files", glob="*") == "dangling (link)\ndoor (link)\nlink (link)"
    files.text("delete_file", path="link")
    assert not (root / "link").is_symlink()
    assert (base / "root-private" / "secret.txt").exists()


def test_a_second_root_is_announced_and_reached_by_absolute_path(files, base):
    second = base / "second"
    assert str(second) in files.tools["list_files"].input_schema["properties"]["path"]["description"]
    files.text("write_file", path=f"{second}/b.txt", content="b")
    assert files.text("list_files", path=str(second)) == f"{second}/b.txt (1 bytes)"
    assert "served folder" in files.error("delete_file", path=str(second))


def test_lists_and_finds_by_name(files, root):
    fill(root, {"b.md": "b", "src/a.py": "aa", "src/deep/c.js": "", "node_modules/d.js": ""})
    (root / os.fsdecode(b"caf\xe9")).mkdir()
    assert files.text("list_files") == "b.md (1 bytes)\ncaf?/\nnode_modules/\nsrc/"
    assert files.text("list_files", glob="*.{py,js}") == "src/a.py (2 bytes)\nsrc/deep/c.js (0 bytes)"
    assert files.text("list_files", path="src", glob="deep/**/*.js") == "src/deep/c.js (0 bytes)"
    assert files.text("list_files", glob="*.rs") == "No files."
    assert "Put the folder in path" in files.error("list_files", glob=f"{root}/*.md")


def test_long_lists_are_cut_with_advice(files, root):
    fill(root, {f"{number:03}": "x" for number in range(501)})
    assert files.text("list_files").endswith("499 (1 bytes)\n[There are more. Continue with offset=500.]")
    assert files.text("list_files", offset=500) == "500 (1 bytes)"
    assert files.text("search_files", query="x").endswith(
        "099:1: x\n[There are more. Narrow the query, path or glob.]"
    )


def test_searches(files, root):
    fill(
        root,
        {"a.py": "f(x)\nF(X)\n", "b.md": "f(x)", "c.bin": "f(x)\0", "wide.txt": f"{'.' * 999}pin{'.' * 999}"},
    )
    assert files.text("search_files", query="f(x)") == "a.py:1: f(x)\na.py:2: F(X)\nb.md:1: f(x)"
    assert files.text("search_files", query="f(x)", glob="*.py", case_sensitive=True) == "a.py:1: f(x)"
    assert (
        files.text("search_files", query="pin", path="wide.txt") == f"wide.txt:1: …{'.' * 80}pin{'.' * 157}…"
    )
    assert "not a valid regular expression" in files.error("search_files", query="f(", regex=True)
    assert "repeat counts" in files.error("search_files", query="(a{1000}){1000}", regex=True)
    assert "Recursive" in files.error("search_files", query="a(?R)?", regex=True)


def test_a_write_replaces_the_file_at_once_and_keeps_its_permissions(files, root):
    fill(root, {"run.sh": "old\n"})
    (root / "run.sh").chmod(0o750)
    (root / "alias").symlink_to("run.sh")
    with (root / "run.sh").open() as reader:
        assert files.text("write_file", path="alias", content="new\n") == "Replaced alias."
        assert reader.read() == "old\n"
    assert (root / "run.sh").read_text() == "new\n"
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o750
    assert sorted(file.name for file in root.iterdir()) == ["alias", "run.sh"]


def test_a_write_makes_missing_folders(files, root):
    assert files.text("write_file", path="a/b/c.json", content='{"a": 1}') == "Created a/b/c.json."
    assert (root / "a/b/c.json").read_text() == '{"a": 1}'
    assert "through a file" in files.error("write_file", path="a/b/c.json/d", content="")


def test_an_edit_changes_only_what_it_names(files, root):
    (root / "a.txt").write_bytes(b"x\r\nx\naaa\r\n")
    assert "more than once" in files.error("edit_file", path="a.txt", old_text="x", new_text="y")
    assert "more than once" in files.error("edit_file", path="a.txt", old_text="aa", new_text="y")
    assert "not found" in files.error("edit_file", path="a.txt", old_text="z", new_text="y")
    assert "Replaced 2" in files.text("edit_file", path="a.txt", old_text="x", new_text="y", replace_all=True)
    assert (root / "a.txt").read_bytes() == b"y\r\ny\naaa\r\n"


def test_an_edit_does_not_damage_another_encoding(files, root):
    (root / "a.txt").write_bytes("café".encode("latin-1"))
    assert "not UTF-8" in files.error("edit_file", path="a.txt", old_text="c", new_text="ç")


def test_edits_at_the_same_time_all_land(files, root):
    fill(root, {"a.txt": "abcdefghijklmnop"})

    def capitalise(letter):
        files.text("edit_file", path="a.txt", old_text=letter, new_text=letter.upper())

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(capitalise, "abcdefghijklmnop"))
    assert (root / "a.txt").read_text() == "ABCDEFGHIJKLMNOP"


def test_moves_and_deletes(files, root):
    fill(root, {"a.txt": "a", "b.txt": "b"})
    assert "already exists" in files.error("move_file", source="a.txt", destination="b.txt")
    files.text("move_file", source="a.txt", destination="old/a.txt")
    assert (root / "old/a.txt").read_text() == "a"
    assert "into itself" in files.error("move_file", source="old", destination="old/older")
    assert "not empty" in files.error("delete_file", path="old")
    files.text("delete_file", path="old/a.txt")
    files.text("delete_file", path="old")
    assert "does not exist" in files.error("delete_file", path="old")
    assert [file.name for file in root.iterdir()] == ["b.txt"]


def test_a_gigabyte_is_served_in_bounded_memory(root):
    # Sparse, so it costs no disk: text, then one line of a billion NULs, then text.
    with (root / "big.log").open("wb") as file:
        file.write(b"first\n" * 200_000)
        file.seek(2**30)
        file.write(b"\nthe last line\n")
    with stdio_server("files", root) as files:
        at_rest = files.peak_megabytes()
        assert files.text("read_file", path="big.log", start_line=200_002) == "the last line\n"
        assert "start_column=100001" in files.text("read_file", path="big.log", start_line=200_001)
        assert (
            files.text("search_files", query="last", case_sensitive=True) == "big.log:200002: the last line"
        )
        assert "larger than 16 MB" in files.error("edit_file", path="big.log", old_text="a", new_text="b")
        assert files.peak_megabytes() < at_rest + 30


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"10%\r100%\nold\n", b"10%\r100%\na\nb\n"),
        (b"pasted\r\n1\nold\n", b"pasted\r\n1\na\nb\n"),
        (b'"x\ny"\r\nold\r\n', b'"x\ny"\r\na\r\nb\r\n'),
    ],
)
def test_new_lines_end_as_most_lines_do(files, root, before, after):
    (root / "a").write_bytes(before)
    files.text("edit_file", path="a", old_text="old", new_text="a\nb")
    assert (root / "a").read_bytes() == after


def test_writing_back_what_was_read_does_not_damage_another_encoding(files, root):
    (root / "a.csv").write_bytes(saved := "café;1\r\n".encode("cp1252"))
    content = files.text("read_file", path="a.csv") + "tea;2\n"
    assert "not UTF-8" in files.error("write_file", path="a.csv", content=content)
    assert (root / "a.csv").read_bytes() == saved


def test_a_file_does_not_take_the_name_of_a_folder(files, root):
    fill(root, {"a.txt": "a", "old/b.txt": "b"})
    assert "names a folder" in files.error("move_file", source="a.txt", destination="archive/")
    assert "names a folder" in files.error("write_file", path="archive/", content="")
    files.text("move_file", source="old/", destination="archive/")
    assert files.text("list_files", glob="*.txt") == "a.txt (1 bytes)\narchive/b.txt (1 bytes)"


def test_names_are_found_as_they_are_typed(files, root):
    from_a_mac = "Мои\u0306/re\u0301sume\u0301.TXT"
    fill(root, {from_a_mac: "cv"})
    assert files.text("list_files", glob="résumé*.txt") == f"{from_a_mac} (2 bytes)"
    assert files.text("write_file", path="Мой/résumé.TXT", content="new").startswith("Replaced")
    assert files.text("read_file", path=from_a_mac) == "new"


def test_null_and_minus_one_ask_for_the_whole_file(files, root):
    fill(root, {"a.txt": "1\n2\n"})
    assert files.text("read_file", path="a.txt", start_line=None, end_line=-1) == "1\n2\n"


def test_a_search_says_what_it_could_not_do(files, root):
    (root / "a.txt").write_text("one\ntwo\n", encoding="utf-16")
    assert files.text("search_files", query="one").endswith("files left out: 1.")
    assert "one line" in files.error("search_files", query="one\ntwo")


def test_what_git_ignores_is_left_out_unless_it_is_asked_for(files, root):
    names = ["dist/a.js", ".env", "src/a.js", "src/a.log", "src/keep.log", "src/gen/b.js", "src/dist"]
    fill(root, dict.fromkeys(names, "needle\n"))
    (root / ".gitignore").write_bytes("dist/\r\n.env\r\n*.log\r\n\\\r\n".encode("utf-8-sig"))
    (root / "src/.gitignore").write_text("!keep.log\n/gen\n")

    def found(**options):
        return re.findall(r"^(\S+):1: ", files.text("search_files", query="needle", **options), re.MULTILINE)

    assert found() == found(path="src") == ["src/a.js", "src/dist", "src/keep.log"]
    assert (found(path="dist"), found(path=".env")) == (["dist/a.js"], [".env"])
    assert found(include_ignored=True) == sorted(names)
    listed, note = files.text("list_files", glob="*.js").splitlines()
    assert (listed, "include_ignored" in note) == ("src/a.js (7 bytes)", True)


@pytest.mark.parametrize("name", ["Shot at 9.41\u202fAM.txt", "Ann’s\xa0notes.txt"])
def test_a_name_is_found_as_it_is_typed(files, root, name):
    typed = name.replace("’", "'").replace("\u202f", " ").replace("\xa0", " ")
    fill(root, {f"{name}/{name}": "found"})
    assert files.text("read_file", path=f"{typed}/{typed}") == "found"
    assert f"{name}/{name}" in files.text("list_files", glob=typed)
    files.text("move_file", source=typed, destination=typed)
    assert [each.name for each in root.iterdir()] == [typed]
