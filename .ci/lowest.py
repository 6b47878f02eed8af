"""Installs the lowest version of each dependency that pyproject.toml allows. torch stays as tox.ini pins it."""

import subprocess
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
floors = [*project["dependencies"], *extras["formats"], *extras["onnx"]]
pins = [each.replace(">=", "==") for each in floors if not each.startswith("torch")]
subprocess.run([sys.executable, "-m", "pip", "install", *pins], check=True)
