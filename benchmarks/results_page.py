"""Regenerate the tables and plots of docs/results.md and docs/reproduce.md from the result files in docs/results/.

    python benchmarks/results_page.py

A table follows a marker that names its sweep directory and its configs, baseline first:

    <!-- DIRECTORY: CONFIG CONFIG ... -->            one row per config
    <!-- effects DIRECTORY: CONFIG CONFIG ... -->    the effects in a grid of eight configs

A linked plot shows the configs of the nearest table above it that names the plot's directory.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ga_plugin.sweep.plots import PLOT_FILENAMES, write_plots
from ga_plugin.sweep.results import ResultsByConfig, read_results
from ga_plugin.sweep.tables import format_effects_table, format_summary_table

DOCS_DIR = Path(__file__).parent.parent / 'docs'
PAGE_FILENAMES = ('results.md', 'reproduce.md')
TABLE_PATTERN = re.compile(
    r'(?P<marker><!-- (?P<effects>effects )?(?P<directory>\S+): (?P<configs>.+) -->\n)(?:\|.*\n)*'
)


def find_pages(docs_dir: Path) -> list[Path]:
    """Return the paths of `PAGE_FILENAMES` that exist in `docs_dir`."""
    return [docs_dir / filename for filename in PAGE_FILENAMES if (docs_dir / filename).exists()]


def read_table_results(table_match: re.Match[str], docs_dir: Path) -> ResultsByConfig:
    """Read the results that the marker in `table_match` names."""
    results_dir = docs_dir / 'results' / table_match['directory'] / 'results'
    results_by_config = read_results(sorted(results_dir.glob('*.json')), table_match['configs'].split())
    for name, results in results_by_config.items():
        seeds = [result.seed for result in results]
        if not seeds or len(set(seeds)) < len(seeds):
            raise SystemExit(f'{results_dir} has results of {name} for seeds {seeds}; expected one result per seed.')
    return results_by_config


def render_page(page_path: Path) -> str:
    """Return the text of `page_path` with every marked table regenerated."""

    def render_table(table_match: re.Match[str]) -> str:
        format_table = format_effects_table if table_match['effects'] else format_summary_table
        table = format_table(read_table_results(table_match, page_path.parent))
        if not table:
            raise SystemExit(f'{page_path}: the configs of {table_match["marker"].strip()} do not form a 2x2x2 grid.')
        return table_match['marker'] + table

    return TABLE_PATTERN.sub(render_table, page_path.read_text('utf-8'))


def write_linked_plots(page_texts: Sequence[str], docs_dir: Path) -> None:
    """Replace the sweeps' plots in `docs_dir` with those that `page_texts` link to."""
    tables_by_link = {}
    for text in page_texts:
        for table_match in TABLE_PATTERN.finditer(text):
            for filename in PLOT_FILENAMES:
                link = f'results/{table_match["directory"]}/{filename}'
                if link in text[table_match.end() :]:
                    tables_by_link[link] = table_match
    for plot_path in docs_dir.glob('results/*/*.png'):
        plot_path.unlink()
    for link, table_match in tables_by_link.items():
        with TemporaryDirectory() as directory:
            write_plots(read_table_results(table_match, docs_dir), Path(directory))
            shutil.copyfile(Path(directory, Path(link).name), docs_dir / link)


def update_pages(docs_dir: Path) -> None:
    """Rewrite the pages and plots in `docs_dir`. Nothing is written if a marker is invalid."""
    texts_by_path = {path: render_page(path) for path in find_pages(docs_dir)}
    for path, text in texts_by_path.items():
        path.write_text(text, 'utf-8')
    write_linked_plots(list(texts_by_path.values()), docs_dir)


if __name__ == '__main__':
    update_pages(DOCS_DIR)
