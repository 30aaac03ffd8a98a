"""A model's Markdown as HTML. Raw HTML stays text, and nothing is loaded from elsewhere."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from signoff.web.text import shown

_LINK = Markup('<a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer nofollow">')


class _Renderer(RendererHTML):
    """Each method draws the tokens of its name."""

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(shown(tokens[idx].content))

    def code_inline(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return f"<code>{shown(tokens[idx].content)}</code>"

    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return f"<pre><code>{shown(tokens[idx].content)}</code></pre>"

    code_block = fence

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(_LINK.format(tokens[idx].attrs["href"]))

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Loading an image would tell its host whatever the model put into the address."""
        address = tokens[idx].attrs["src"]
        return f"{_LINK.format(address)}{shown(tokens[idx].content or address)}</a>"

    def heading_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        tokens[idx].tag = tokens[idx + 2].tag = f"h{min(int(tokens[idx].tag[1]) + 1, 6)}"  # h1 is the page's
        return self.renderToken(tokens, idx, options, env)

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        if style := tokens[idx].attrs.pop("style", None):  # the pages allow no inline style
            tokens[idx].attrs["data-align"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    th_open = td_open

    def table_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return '<table tabindex="0">'  # a wide one scrolls, by keyboard too


_MARKDOWN = MarkdownIt("js-default", {"html": False, "breaks": True}, renderer_cls=_Renderer)


def markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
