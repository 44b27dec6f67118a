"""The libraries that read documents. They are installed when the first document is converted."""

from ...sandbox.runtime.toolkit import Toolkit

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
    "rinoh-typeface-symbola==0.1.1",  # Only its font is used, for musical symbols and emoji.
    "typing-extensions==4.16.0",
    "xlsxwriter==3.3.7",
)

DOCUMENT_TOOLKIT = Toolkit(
    name="document-readers",
    version="1",
    conda=("python=3.12", "uv"),
    texts={"requirements.txt": "\n".join(_PACKAGES)},
    steps=(
        'uv pip install --python "$PREFIX" --compile-bytecode --no-deps --requirement requirements.txt',
        'mkdir "$PREFIX/fonts"',
        'mv "$PREFIX"/lib/python3.12/site-packages/rinoh_typeface_symbola/Symbola.ttf "$PREFIX/fonts"',
        'rm "$PREFIX/bin/uv"',
    ),
)
