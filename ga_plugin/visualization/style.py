"""The color palette and the figure settings of all plots. No display is required."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from ga_plugin.errors import InputError
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.output_paths import IMAGE_MARKER
from ga_plugin.visualization.fonts import select_font

# The Okabe-Ito palette, which is colorblind-safe.
BLUE = '#0072b2'
VERMILION = '#d55e00'
GREEN = '#009e73'
ORANGE = '#e69f00'
PINK = '#cc79a7'
SKY_BLUE = '#56b4e9'
YELLOW = '#f0e442'
BLACK = '#000000'
COLORS = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY_BLUE, BLACK, YELLOW)
MARKERS = 'osD^vPX'
# For each file suffix, the `savefig` arguments that tag the file as written by ga-plugin.
SAVEFIG_KWARGS: dict[str, dict[str, Any]] = {
    '.png': {'metadata': {'Software': IMAGE_MARKER}},
    **{suffix: {'pil_kwargs': {'comment': IMAGE_MARKER}} for suffix in ('.jpg', '.jpeg')},
    **{suffix: {'metadata': {'Creator': IMAGE_MARKER}} for suffix in ('.svg', '.pdf')},
}


def get_color(index: int) -> str:
    """Return the palette color of series `index`. The palette repeats."""
    return COLORS[index % len(COLORS)]


def check_figure_suffix(path: Path) -> None:
    """Raise an `InputError` unless the suffix of `path` is a supported figure format."""
    if path.suffix.lower() not in SAVEFIG_KWARGS:
        raise InputError(f"The figure '{path}' has the suffix '{path.suffix}'; expected .png, .jpg, .svg or .pdf.")


@contextmanager
def create_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` x `height` inches, and save it to `path` on exit. `$` is not parsed as mathtext."""
    check_figure_suffix(path)
    suffix = path.suffix.lower()
    with matplotlib.rc_context({'text.parse_math': False, 'text.usetex': False, 'legend.frameon': False}):
        figure = Figure(figsize=(width, height), dpi=100, layout='constrained')
        yield figure
        for artist in figure.findobj(Text):
            if not artist.get_text().isascii():
                font_path, text = select_font(artist.get_text().replace('\n', ' '))
                artist.set(text=text, fontproperties=FontProperties(fname=font_path, size=artist.get_fontsize()))
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix[1:], **SAVEFIG_KWARGS[suffix])
    write_atomic(path, buffer.getvalue())
