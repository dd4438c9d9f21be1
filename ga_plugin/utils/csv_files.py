"""Write CSV files whose cells a spreadsheet does not evaluate as formulas."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from ga_plugin.utils.files import write_atomic

FORMULA_PREFIXES = ('=', '+', '-', '@', '\t', '\r')


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` to `path` atomically. A string that starts like a formula is prefixed with an apostrophe."""
    text = io.StringIO()
    for row in rows:
        cells = [f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell for cell in row]
        csv.writer(text).writerow(cells)
    write_atomic(path, text.getvalue())
