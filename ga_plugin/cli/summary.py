"""The tables that commands print when they finish."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

CLASS_COLUMNS = ('boxes', 'AP', 'precision', 'recall')
MAX_CLASS_ROWS = 80  # all of COCO's classes
CLASS_PREFIX = 'class/'
MISS_PREFIX = 'missed/'
NOT_EVALUATED_PREFIX = 'not_evaluated/'


def print_metrics(metrics: Mapping[str, float]) -> None:
    """Print the overall metrics, the miss reasons and the per-class table in `metrics`, on the main process only."""
    from mmengine.dist import is_main_process

    if not is_main_process():
        return
    overall_keys = [key for key in metrics if not key.startswith((CLASS_PREFIX, MISS_PREFIX, NOT_EVALUATED_PREFIX))]
    print_table([(key, _format_metric(metrics[key])) for key in overall_keys])
    _print_miss_reasons(metrics)
    _print_class_table(metrics)
    _print_unknown_classes(metrics)


def _print_unknown_classes(metrics: Mapping[str, float]) -> None:
    descriptions = [
        f'{key.removeprefix(NOT_EVALUATED_PREFIX)!r} ({box_count:,.0f} boxes)'
        for key, box_count in metrics.items()
        if key.startswith(NOT_EVALUATED_PREFIX)
    ]
    if descriptions:
        print('Not evaluated, because the model lacks the class:', ', '.join(descriptions))


def _print_miss_reasons(metrics: Mapping[str, float]) -> None:
    descriptions = [
        f'{fraction:.0%} {key.removeprefix(MISS_PREFIX).replace("_", " ")}'
        for key, fraction in metrics.items()
        if key.startswith(MISS_PREFIX) and fraction
    ]
    if descriptions:
        print('Missed objects:', ', '.join(descriptions))


def _print_class_table(metrics: Mapping[str, float]) -> None:
    class_keys = [
        key.removesuffix('/boxes') for key in metrics if key.startswith(CLASS_PREFIX) and key.endswith('/boxes')
    ]
    class_keys.sort(key=lambda key: -metrics[f'{key}/boxes'])
    rows: list[Sequence[str]] = []
    for key in class_keys[:MAX_CLASS_ROWS]:
        box_count, *scores = (metrics[f'{key}/{column}'] for column in CLASS_COLUMNS)
        name = key.removeprefix(CLASS_PREFIX)
        rows.append((name, f'{box_count:,.0f}', *map(_format_metric, scores)))
    if rows:
        print_table([('class', *CLASS_COLUMNS), *rows])
    if len(class_keys) > MAX_CLASS_ROWS:
        print(f'The report also lists the {len(class_keys) - MAX_CLASS_ROWS:,} less frequent classes.')


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` with the first column left-aligned. Cells are literal text, and are never wrapped or truncated."""
    table = Table.grid(Column(), padding=(0, 2))
    for label, *values in rows:
        table.add_row(
            Text(label if label.isprintable() else repr(label)), *(Text(value, justify='right') for value in values)
        )
    Console(width=sys.maxsize).print(table)


def _format_metric(value: float) -> str:
    """A negative value marks an undefined metric, as in pycocotools."""
    return f'{value:.3f}' if value >= 0 else 'n/a'
