"""The look of the pictures in docs/figures/."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00")  # distinct under colour blindness too
_FOLDER = Path(__file__).parents[1] / "docs" / "figures"

rcParams.update({"font.size": 9, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False})


def panels(rows: int, columns: int, **options: object) -> tuple[Figure, list[Axes]]:
    figure = Figure((11, 2.6 * rows + 0.5), layout="constrained")
    return figure, list(figure.subplots(rows, columns, **options).flat)


def save(figure: Figure, name: str) -> None:
    _FOLDER.mkdir(exist_ok=True)
    figure.savefig(_FOLDER / f"{name}.png", dpi=100)
