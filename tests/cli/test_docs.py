"""Every link of every Markdown file leads to a file of the repository, and to a heading in it."""

import os
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from support.lab import ROOT
from support.readme import runs_the_readmes_commands

FENCE = re.compile(r"^ *(`{3,}).*?^ *\1$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"(`+).+?\1", re.DOTALL)
INLINE, REFERENCE, HTML = r"\]\(([^)\s]+)", r"^\[[^]]+\]: +(\S+)", r'\b(?:src|href)="([^"]+)"'
LINK = re.compile(f"{INLINE}|{REFERENCE}|{HTML}", re.MULTILINE)


def pages(root):
    for directory, below, files in os.walk(root):
        below[:] = [name for name in below if name not in ("target", ".git", ".venv")]
        yield from (Path(directory, name) for name in files if name.endswith(".md"))


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    seen = Counter()
    for heading in re.findall(r"^#{1,6} +(.+)", prose(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(root):
    """Each link that is not to another site, and whether it leads anywhere."""
    for page in pages(root):
        for found in LINK.finditer(CODE.sub("code", prose(page))):
            link = urlsplit(found[found.lastindex])
            if link.scheme:
                continue
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            leads = target.is_relative_to(root) and target.exists()
            if leads and link.fragment:
                leads = target.suffix == ".md" and unquote(link.fragment) in anchors(target)
            yield f"{page.relative_to(root)}: {link.geturl()}", leads


def test_every_link_leads_somewhere():
    found = dict(links(ROOT))
    assert "README.md: docs/security.md" in {link.split("#")[0] for link in found}
    assert [link for link, leads in found.items() if not leads] == []


def test_a_broken_link_is_found(tmp_path):
    good = ["#runjson", "#twice-1", "a.md", "../docs/a.md#twice", ".."]
    bad = ["#absent", "#twice-2", "#comment", "b.md", "a.md#Twice", "../.."]
    text = "# `run.json`\n## Twice\n## Twice\n```sh\n# comment\n[a](fenced)\n```\n`[a](code)`\n"
    text += "".join(f"[`a`\nb]({link})\n" for link in good + bad)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text(f'{text}<img src="b.png">\n[c]: c.md\n')
    expected = dict.fromkeys(good, True) | dict.fromkeys([*bad, "b.png", "c.md"], False)
    assert dict(links(tmp_path.resolve())) == {f"docs/a.md: {k}": v for k, v in expected.items()}


@pytest.mark.slow
def test_the_readmes_commands_work(own_lab):
    runs_the_readmes_commands(own_lab)
