"""The scorer as an ONNX model. docs/scale.md gives its inputs and outputs."""

import contextlib
import importlib.util
import json
import logging
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pincvi.calibration import storage
from pincvi.calibration.cuts import CLASSES
from pincvi.calibration.guards import telling_needs
from pincvi.data.files import PathLike
from pincvi.data.output import check_destination, whole_file
from pincvi.errors import InputError
from pincvi.inference.portable import PortableScorer

_OPSET = 18


class _Graph(nn.Module):
    def __init__(self, contents: storage.Contents, method: str) -> None:
        super().__init__()
        self._cuts, self._attributes = torch.tensor(contents.cuts, dtype=torch.float32), len(contents.q.attributes)
        self.scorer = PortableScorer(contents.calibration.scorer, method, self._cuts)
        rulings, items = contents.rulings, contents.q.items
        self._dropped, self._credited = (
            torch.tensor([item in names for item in items]) for names in (rulings.dropped, rulings.credited)
        )
        self._needs = torch.tensor(telling_needs(contents.q, rulings))
        self._least = torch.tensor(contents.min_answered or self._attributes * [0], dtype=torch.float32)

    def forward(self, responses: Tensor) -> tuple[Tensor, ...]:
        signs = (responses == 1).float() - (responses == 0).float()
        # A graph cannot raise, so a row with any other value gets no scores.
        faulty = ((signs == 0) & ~responses.isnan()).any(1)
        signs = torch.where(self._credited, signs.abs(), signs).masked_fill(self._dropped, 0)
        mean, sd, answered = self.scorer(signs)
        mean, sd = (each.masked_fill(faulty[:, None], torch.nan) for each in (mean, sd))
        answered, mastery = answered.masked_fill(faulty, -1), mean[:, : self._attributes]
        classes = (mastery >= self._cuts[0]).int() + (mastery > self._cuts[1]).int()
        withheld = (answered[:, None] < 1) | (signs.abs() @ self._needs < self._least)
        traits = (each[:, column] for column in range(self._attributes, mean.shape[1]) for each in (mean, sd))
        return mastery, sd[:, : self._attributes], classes.masked_fill(withheld, -1), answered, *traits


def write_onnx(contents: storage.Contents, checksum: str, method: str, path: PathLike) -> None:
    """`contents` must be on the CPU."""
    check_destination(path)
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("Exporting needs the packages of the extra 'onnx'. Run: pip install 'pincvi[onnx]'")
    traits = [name + ending for name in contents.model.population.traits for ending in ("", "_sd")]
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            _Graph(contents, method).eval(),
            (torch.zeros(3, len(contents.q.items)),),
            input_names=["responses"],
            output_names=["mean", "sd", "class", "answered", *traits],
            dynamic_shapes=({0: "person"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    described = {
        "model": contents.model.name,
        "method": method,
        "items": contents.q.items,
        "attributes": contents.q.attributes,
        "classes": list(CLASSES.categories),
        "cuts": contents.cuts.T.tolist(),
        "checksum": checksum,
    }
    program.model.metadata_props["pincvi"] = json.dumps(described)
    with whole_file(path) as file:
        file.write(program.model_proto.SerializeToString())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own affairs, such as that torchvision is absent."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
