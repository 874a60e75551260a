"""Every relative link in the README, the docs and the examples leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.tools import ROOT

PAGES = [page for pattern in ("*.md", "docs/*.md", "examples/**/*.md") for page in sorted(ROOT.glob(pattern))]


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links_of(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    return [link for token in inline if (link := token.attrGet("href") or token.attrGet("src"))]


def anchors_of(page):
    """As GitHub makes them: no punctuation, a dash for each space, and a number on a repeat."""
    tokens, seen = tokens_of(page), Counter()
    for heading in (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"):
        text = "".join(child.content for child in heading.children)
        anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or target.suffix != ".md" or unquote(url.fragment) in anchors_of(target)


def broken_links(page):
    return [link for link in links_of(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# POP's `http` step\n\n## Twice\n\n## Twice\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n\n[a](#top) [b](other.md#pops-http-step) [c](other.md#twice-1) [d](https://example.com/x) `[e](code)`\n"
        "[f](gone.md) ![g](gone.png) [h](#bottom)\n\n| Cell |\n|---|\n| [i](other.md#comment) |\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "#bottom", "other.md#comment"]
