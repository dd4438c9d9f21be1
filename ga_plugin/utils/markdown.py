"""Markdown output."""

from collections.abc import Sequence


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows`, the first of which is the header, as a table that ends in a newline. Cells are not escaped."""
    header, *body = (f'| {" | ".join(row)} |' for row in rows)
    return '\n'.join([header, '|---' * len(rows[0]) + '|', *body]) + '\n'
