"""A model's Markdown as a tree that a page can turn into elements, so that no HTML is ever made or parsed."""

from markdown_it import MarkdownIt
from markdown_it.token import Token

from turnstore_projections.jsonio import Json, Object

LONGEST = 50_000  # characters; parsing takes about a microsecond for each, and ten times that for a thicket of brackets
_DEEPEST = 20  # The parser drops whatever lies deeper than this.

# This preset adds tables and strikethrough to CommonMark, and leaves raw HTML as text.
_PARSER = MarkdownIt("js-default", {"maxNesting": _DEEPEST})


def markdown_tree(text: str) -> list[Json] | None:
    """Each node is a text, or has a `tag` and `children`. None for what is too long or too deep to lay out."""
    if len(text) > LONGEST:
        return None
    open_lists: list[list[Json]] = [[]]
    for token in (inner for block in _PARSER.parse(text) for inner in _tokens_in(block)):
        if token.nesting == 0:
            open_lists[-1].append(_leaf(token))
        elif token.nesting < 0:
            open_lists.pop()
        elif len(open_lists) >= _DEEPEST:
            return None
        else:
            children: list[Json] = []
            open_lists[-1].append({"tag": token.tag, **_attributes(token), "children": children})
            open_lists.append(children)
    return open_lists[0]


def _tokens_in(block: Token) -> list[Token]:
    """A tight list's paragraphs are hidden, so that its items have no space between them."""
    return [] if block.hidden else (block.children or []) if block.type == "inline" else [block]


def _attributes(token: Token) -> Object:
    if token.tag == "a":
        return {"url": _PARSER.normalizeLinkText(str(token.attrs["href"]))}
    return {"start": token.attrs["start"]} if "start" in token.attrs else {}


def _leaf(token: Token) -> Json:
    match token.type:
        case "softbreak" | "hardbreak":
            return "\n"
        case "fence" | "code_block":
            return {"tag": "pre", "children": [token.content.removesuffix("\n")]}
        case "code_inline" | "hr":
            return {"tag": token.tag, "children": [token.content]}
        case "image":
            return {"tag": "img", "url": token.attrs["src"], "children": [token.content]}
    return token.content
