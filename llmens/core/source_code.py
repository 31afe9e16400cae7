"""Digests of source code that an edited comment leaves unchanged."""

import ast
import io
import tokenize
from functools import cache
from pathlib import Path

from llmens.core.files import digest, file_digest


def without_comments(source: str) -> list[str]:
    """Return the lines of a module, less its comments, docstrings and blank lines."""
    texts = [
        one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant)
    ]
    prose = {number for text in texts for number in range(text.lineno, (text.end_lineno or 0) + 1)}
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = dict(token.start for token in tokens if token.type == tokenize.COMMENT)
    lines = (line[: comments.get(number)] for number, line in enumerate(source.split("\n"), 1) if number not in prose)
    return [line.rstrip() for line in lines if line.strip()]


@cache
def source_digest(path: Path) -> str:
    """Digest a module without its comments, or any other file whole."""
    return digest(without_comments(path.read_text(encoding="utf-8"))) if path.suffix == ".py" else file_digest(path)
