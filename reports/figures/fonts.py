"""Small copies of the figures' fonts, for PDF.

matplotlib reads and cuts down a whole font for each PDF, which takes longer than all the drawing.
"""

import string
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.text import Text

_USUAL = frozenset(string.ascii_letters + string.digits + string.punctuation + " \nε–−…")


def use_small_fonts(figure: Figure) -> None:
    """Set a drawn figure's text in the small copies. Text with rarer characters keeps its whole font."""
    for text in figure.findobj(Text):
        if text.get_text() and _USUAL.issuperset(text.get_text()):
            font = text.get_fontproperties().copy()  # matplotlib's caches have the original as a key
            font.set_file(_small_copy(findfont(text.get_fontproperties())))
            text.set_fontproperties(font)


@cache
def _folder() -> TemporaryDirectory[str]:
    """It lasts as long as the process, since matplotlib keeps fonts open."""
    return TemporaryDirectory(prefix="privfed-fonts-", ignore_cleanup_errors=True)


@cache
def _small_copy(path: str) -> str:
    options = subset.Options(font_number=getattr(path, "face_index", 0), notdef_outline=True, legacy_kern=True)
    options.hinting = False  # PDF text is laid out without it
    options.drop_tables += ["FFTM", "MATH", "GDEF", "GPOS", "GSUB"]  # the old table of kerning serves these characters
    subsetter, copy = subset.Subsetter(options), Path(_folder().name) / f"{options.font_number}-{Path(path).name}"
    subsetter.populate(text="".join(_USUAL))
    with subset.load_font(path, options) as font:
        subsetter.subset(font)
        font.save(copy)
    return str(copy)
