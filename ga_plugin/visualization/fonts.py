"""Select a font that has the glyphs of a user's text, in any script."""

import functools
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import noto_cjk_sans_jp_regular
from matplotlib import font_manager

# DejaVu covers European and Middle Eastern scripts. Noto CJK covers Chinese, Japanese and Korean.
BUNDLED_FONTS = (
    str(Path(matplotlib.get_data_path(), 'fonts/ttf/DejaVuSans.ttf')),
    str(noto_cjk_sans_jp_regular.FONT_PATH),
)


@functools.lru_cache(maxsize=4096)
def select_font(text: str) -> tuple[str, str]:
    """Return the path of the first font that covers `text`, and the text to draw.

    If no installed font covers it, the missing characters are replaced by their escape sequences.
    """
    code_points = set(map(ord, text))
    for font_path in _list_fonts():
        if code_points <= _read_code_points(font_path):
            return font_path, text
    font_path = max(BUNDLED_FONTS, key=lambda path: len(code_points & _read_code_points(path)))
    supported = _read_code_points(font_path)
    return font_path, ''.join(char if ord(char) in supported else ascii(char)[1:-1] for char in text)


def _list_fonts() -> Iterator[str]:
    yield from BUNDLED_FONTS
    # The Last Resort font has a placeholder glyph for every code point.
    yield from sorted({entry.fname for entry in font_manager.fontManager.ttflist if 'Last Resort' not in entry.name})


@functools.cache
def _read_code_points(font_path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(font_path).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's font cache can list uninstalled fonts
        return frozenset()
