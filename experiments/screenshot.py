"""Draws docs/figures/reports.png, of the tutorial's two reports. It needs Playwright, and `chromium` on the PATH.

python experiments/screenshot.py
"""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from pincvi.cli import app

DOCS = Path(__file__).resolve().parents[1] / "docs"
FRAME = (
    '<iframe src="{}" scrolling="no" style="width: {}px; height: 612px; border: 1px solid #bbb; zoom: 0.7"></iframe>'
)


def main() -> None:
    tutorial = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        exec(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)[0], {})
        for line in re.findall(r"^pincvi ((?:fit|report) .*)", tutorial, re.MULTILINE):
            app(shlex.split(line), standalone_mode=False)
        frames = FRAME.format("class.html", 660) + FRAME.format("pupil.html", 620)
        Path("both.html").write_text(f'<div style="display: flex; gap: 12px; width: fit-content">{frames}</div>')
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(device_scale_factor=1.5)
        page.goto(Path("both.html").resolve().as_uri())
        page.locator("div").screenshot(path=DOCS / "figures" / "reports.png")


if __name__ == "__main__":
    main()
