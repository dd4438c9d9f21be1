import re
import shutil

import pytest

from benchmarks.results_page import DOCS_DIR, TABLE_PATTERN, find_pages, render_page, update_pages
from tests.sweep.test_effects import build_results


@pytest.fixture
def docs_dir(tmp_path):
    shutil.copytree(DOCS_DIR / 'results/fast', tmp_path / 'results/fast')
    return tmp_path


def test_documented_tables_match_the_result_files():
    assert TABLE_PATTERN.search((DOCS_DIR / 'results.md').read_text('utf-8'))
    for page_path in find_pages(DOCS_DIR):
        assert page_path.read_text('utf-8') == render_page(page_path)


def test_both_pages_get_their_tables_and_plots(docs_dir):
    (docs_dir / 'results.md').write_text('<!-- fast: fast_plain fast -->\n| stale |\n\n![](results/fast/recall.png)\n')
    grid = build_results(lambda *_: [0.2, 0.3])
    for name, results in grid.items():
        for result in results:
            result.write(docs_dir / f'results/fast/results/{name}-{result.seed}.json')
    (docs_dir / 'reproduce.md').write_text(f'<!-- effects fast: {" ".join(grid)} -->\n\n![](results/fast/ap.png)\n')
    update_pages(docs_dir)
    assert (docs_dir / 'results.md').read_text('utf-8').splitlines()[1].startswith('| config | seeds | AP |')
    assert re.search(r'^\| guided proposals \| [+-]\d', (docs_dir / 'reproduce.md').read_text('utf-8'), re.MULTILINE)
    assert {path.name for path in docs_dir.glob('results/fast/*.png')} == {'ap.png', 'recall.png'}


def test_effects_marker_without_a_full_grid_is_rejected(docs_dir):
    (docs_dir / 'results.md').write_text('<!-- effects fast: fast_plain fast -->\n')
    with pytest.raises(SystemExit, match='2x2x2 grid'):
        update_pages(docs_dir)
