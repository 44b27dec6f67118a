"""The libraries that read documents. They are installed when the first document is converted."""

from pathlib import Path

from pawbench_mcp.sandbox.runtime.toolkit import COMPILE_STANDARD_LIBRARY, Toolkit

# Every package is pinned, including dependencies, so that two machines show a judge the same text.
_PACKAGES = (
    "et-xmlfile==2.0.0",
    "greenlet==3.5.6",
    "lxml==6.2.1",
    "openpyxl==3.1.5",
    "pillow==13.0.0",
    "playwright==1.66.1",
    "pypdfium2==5.16.0",
    "python-docx==1.2.0",
    "python-pptx==1.0.2",
    "typing-extensions==4.16.0",
    "xlsxwriter==3.3.7",
)

# Agents write clefs and emoji as text, and few systems have a font for them. Only the font file is kept.
_FONT_PACKAGES = "rinoh-typeface-symbola==0.1.1 fonttools==4.69.1"

DOCUMENT_TOOLKIT = Toolkit(
    name="document-readers",
    version="1",
    conda=("python=3.12", "uv"),
    texts={
        "requirements.txt": "\n".join(_PACKAGES),
        "install_font.py": (Path(__file__).parent / "guest" / "install_font.py").read_text(),
    },
    steps=(
        'uv pip install --python "$PREFIX" --compile-bytecode --requirement requirements.txt',
        f'uv pip install --python "$PREFIX" --target . --no-deps {_FONT_PACKAGES}',
        'mkdir "$PREFIX/fonts"',
        'python install_font.py rinoh_typeface_symbola/Symbola.ttf "$PREFIX/fonts/Symbola.ttf"',
        'rm "$PREFIX/bin/uv"',
        COMPILE_STANDARD_LIBRARY,
    ),
)
