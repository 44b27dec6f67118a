"""Copy the Symbola font from the first argument to the second, with its clefs repaired. This runs at install."""
# pyright: basic, reportMissingImports=false

import sys
from typing import Any

from fontTools.ttLib import TTFont

# Symbola 9 draws the clefs to the left of their position, with no width.
CLEFS = range(0x1D11E, 0x1D127)
MARGIN = 70
BASE_GLYPH = 1


def main(source: str, target: str) -> None:
    font: Any = TTFont(source)
    names = font.getBestCmap()
    for code in CLEFS:
        name = names[code]
        glyph = font["glyf"][name]
        width = glyph.xMax - glyph.xMin
        glyph.coordinates.translate((MARGIN - glyph.xMin, 0))
        font["hmtx"][name] = (width + 2 * MARGIN, MARGIN)
        font["GDEF"].table.GlyphClassDef.classDefs[name] = BASE_GLYPH
    font.save(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
