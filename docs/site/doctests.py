"""An MkDocs hook that shows the examples in docstrings as code. Markdown would read their >>> as three quotations."""

import re

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)
BEFORE_FENCES = 40


class Fence(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        return EXAMPLE.sub(r"\n```pycon\n\g<0>\n```", "\n".join(lines)).split("\n")


class Doctests(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(Fence(md), "doctests", BEFORE_FENCES)


def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append(Doctests())
