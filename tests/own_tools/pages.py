import re

from tests.harness import ROOT


def blocks(page, language, heading=None):
    """The page's code blocks in one language. With a heading, only those between it and the next one."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    if heading:
        [text] = re.findall(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.DOTALL | re.MULTILINE)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
