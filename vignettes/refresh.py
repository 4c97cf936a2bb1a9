"""Reruns the vignettes and the README, and rewrites their output and figures.

A ``python`` block's output goes into the ``text`` block after it, and the figure that it leaves
open into the image after it.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import matplotlib

matplotlib.use("Agg")
from matplotlib import pyplot

HERE = Path(__file__).resolve().parent
PAGES = [*sorted(HERE.glob("*.md")), HERE.parent / "README.md"]
BLOCK = re.compile(
    r"(?P<source>```python\n(?P<code>.*?)```\n)(?:\n```text\n.*?```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<figure>[^)]*)\)\n)?",
    re.DOTALL,
)


def rerun(page, save_figures=False):
    """The page's text with fresh output."""
    scope = {}

    def run(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block["code"], scope)
        if block["figure"]:
            assert pyplot.get_fignums(), f"no figure was drawn for {block['figure']}"
            pyplot.savefig(page.parent / block["figure"] if save_figures else io.BytesIO(), dpi=100)
        pyplot.close("all")
        output = f"\n```text\n{printed.getvalue().rstrip()}\n```\n" if printed.getvalue() else ""
        return block["source"] + output + (block["image"] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return BLOCK.sub(run, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rerun(page, save_figures=True), encoding="utf-8")
