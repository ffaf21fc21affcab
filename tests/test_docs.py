"""Every example in the README and the manual runs, and every link and public name is there."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

import jaxcollapse as jc
from jaxcollapse.cli import main

pytestmark = pytest.mark.usefixtures("quick_compiler")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
BLOCKS = {name: re.findall(r"```(python|console)\n(.*?)```", TEXTS[name], re.S) for name in TEXTS}


@pytest.mark.parametrize("name", [name for name in BLOCKS if BLOCKS[name]])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in BLOCKS[name]:
        if language == "python":
            exec(compile(code, name, "exec"), namespace)
            continue
        for line in re.findall(r"^\$ (jaxcollapse .*)", code.replace("\\\n", ""), re.M):
            monkeypatch.setattr("sys.argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as ended:
                main()
            assert not ended.value.code, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", TEXTS[page.name]):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", TEXTS[Path(target).name or page.name], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_lists_every_public_name():
    names = []
    for name in jc.__all__:
        value = getattr(jc, name)
        names += value.__all__ if inspect.ismodule(value) else [name]
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", TEXTS["api.md"])]
