"""The manual's Python examples. tests/docs/pages.cmake says how a page is read."""

import re
from pathlib import Path
from unittest import mock

import pytest
import torch

from fusewright.torch.backend.lowering import LOWERINGS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@mock.patch.dict(LOWERINGS)  # One example adds to them.
def test_examples_run_and_print_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    torch._dynamo.reset()
    text, names, previous = page.read_text(), {"__name__": "__main__"}, None
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + body, str(page), "exec"), names)  # noqa: S102
        elif language == "output" and previous == "python":
            pattern = ".*".join(map(re.escape, body.split("...")))
            assert re.search(f"^{pattern}", capsys.readouterr().out, re.MULTILINE | re.DOTALL)
        previous = language
