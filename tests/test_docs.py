"""The documentation's code runs, and its links lead somewhere."""

import collections
import importlib
import re
import shlex
from pathlib import Path

import pytest

import auxtasks_plugins
from auxtasks import Registry
from auxtasks_benchmarks import load_study
from auxtasks_benchmarks.variants import expand
from auxtasks_hosts import ppo
from auxtasks_hosts.dqn import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    monkeypatch.chdir(tmp_path)
    exec("\n".join(block for block in blocks(page, "python") if block[0] != " "), {"__name__": __name__})


@pytest.mark.slow
def test_the_tutorial_runs_as_typed(cli):
    page = ROOT / "docs/tutorial.md"
    (draft, mend), lines = blocks(page, "python"), "".join(blocks(page, "sh")).splitlines()
    new, _, check, flow, compare = (shlex.split(line)[1:] for line in lines)
    assert cli(*new)[0] == 0
    # test_packaging installs such a package. Here its module stands in as a plugin file.
    module = Path("next-features/auxtasks_next_features.py")
    assert module.exists()
    module.write_text(draft)
    status, out, _ = cli(*check, "--plugin", module)
    assert status == 1 and re.findall(r"^\[(\w+)\]", out, re.MULTILINE) == ["target", "weights"]
    module.write_text(re.sub(r" +return \(\(guess.*\n", mend, draft))
    smaller = ["--seeds", 1, "--steps", 1100, "--distractors", 4, "--workers", 1]
    assert [cli(*command, "--plugin", module)[0] for command in (check, flow, compare + smaller)] == [0, 0, 0]


def test_commands_that_differ_write_to_different_folders():
    commands = collections.defaultdict(set)
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if "--out" in words:
                commands[Path(words[words.index("--out") + 1])].add(shlex.join(words))
    assert len(commands) > 3
    assert {folder: lines for folder, lines in commands.items() if len(lines) > 1} == {}


def test_the_study_file_is_sound(tmp_path):
    (tmp_path / "study.toml").write_text(blocks(ROOT / "docs/compare.md", "toml")[0])
    variants = expand(load_study(tmp_path / "study.toml"), Registry())
    assert sum(variant.env == "short pole" for variant in variants) == 2 * (1 + 6 + 1)


def test_the_catalogue_and_the_reference_leave_nothing_out():
    catalogue, reference = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("tasks.md", "api.md"))
    assert [name for name in auxtasks_plugins.auxtasks_tasks() if f"\n| `{name}` |" not in catalogue] == []
    for name, section in re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", reference, re.MULTILINE | re.DOTALL):
        listed = set(re.findall(r"`(\w+)", "".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE))))
        assert listed == set(importlib.import_module(name).__all__), name


@pytest.mark.slow
def test_the_readmes_task_runs_as_typed(cli):
    Path("idea.py").write_text(blocks(PAGES[0], "python")[0])
    commands = [shlex.split(line)[1:] for line in blocks(PAGES[0], "sh")[1].splitlines() if "--out" in line]
    assert [cli(*command)[0] for command in commands] == [0, 0]


@pytest.mark.parametrize("page, settings", [("training.md", Settings), ("ppo.md", ppo.Settings)])
def test_the_table_of_settings_is_true(page, settings):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    columns = re.search(r"^\| Flag \| (gymnasium.*) \|$", text, re.MULTILINE)[1].split(" | ")
    rows = dict(re.findall(r"^\| `--([a-z-]+)`[^|]*\|(.*)\|$", text.partition("## Settings")[2], re.MULTILINE))
    elsewhere = {"hidden", "head_hidden"} if settings is Settings else vars(Settings()).keys()
    assert {flag.replace("-", "_") for flag in rows} >= vars(settings()).keys() - elsewhere
    for flag, row in rows.items():
        cells = [cell.strip().replace(",", "") for cell in row.split("|")]
        by_family = {family: cell for names, cell in zip(columns, cells, strict=True) for family in names.split(", ")}
        assert len(by_family) == 6
        for family, cell in by_family.items():
            actual, written = getattr(settings().resolved(family), flag.replace("-", "_")), cell or cells[0]
            if isinstance(actual, str):
                assert written in (actual, "")
            else:
                assert actual == float({"on": 1, "off": 0}.get(written, written)), (flag, family)
