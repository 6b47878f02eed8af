"""The saved model: one safetensors file with JSON metadata. docs/file-format.md is its specification."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from pincvi.calibration.classes import ClassRule
from pincvi.calibration.design import Design
from pincvi.calibration.measurement import Measurement
from pincvi.calibration.migrations import FORMAT_VERSION, migrated
from pincvi.calibration.model import Model, program_for
from pincvi.calibration.revisions import Revision, rulings_of
from pincvi.calibration.settings import make_encoder
from pincvi.data.formats.arrow import PARQUET_SUFFIXES
from pincvi.data.formats.files import PathLike
from pincvi.data.output.destinations import MODEL, check_output, whole_file
from pincvi.data.q.matrix import QMatrix
from pincvi.data.responses.coding import Coding, Rulings
from pincvi.data.responses.keys import SCORED
from pincvi.errors import InputError
from pincvi.guides.encoder import Encoder, Perceptron
from pincvi.guides.factored import Factored
from pincvi.guides.gaussian import Gaussian
from pincvi.guides.messages import MessagePassing
from pincvi.guides.skew import Skew
from pincvi.inference.banks.scorer import BankScorer, GridNetwork
from pincvi.inference.chains import Chains
from pincvi.inference.grid import Shape
from pincvi.inference.journal import Entry
from pincvi.inference.pipeline import Calibration
from pincvi.inference.scorer import Scorer
from pincvi.inference.studies.study import Study
from pincvi.models.catalogue import POPULATIONS
from pincvi.models.groups import Groups
from pincvi.models.population import Population
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

_KEY = "pincvi"
_PRIORS = ("slip_prior", "guess_prior")
_STUDY_TENSORS = ("mean", "draws", "held", "drift", "functioning")
_REMEDY = "Restore it from a copy, or fit the model again."

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Contents:
    """All that a fit is."""

    model: Model
    q: QMatrix
    cuts: NDArray[np.float64]  # (2, attribute)
    calibration: Calibration
    history: tuple[Entry, ...]
    problems: tuple[str, ...]
    provenance: dict[str, Any]  # settings, package versions, and the size and hash of the data
    measurement: Measurement
    design: Design = field(default_factory=Design)
    coding: Coding = field(default_factory=Coding)
    min_answered: tuple[int, ...] = ()  # by attribute; empty for none
    revisions: tuple[Revision, ...] = ()
    classes: ClassRule = field(default_factory=ClassRule)
    former_checksum: str | None = None  # of the file of an older format that it was migrated from

    @cached_property
    def rulings(self) -> Rulings:
        return rulings_of(self.revisions)


def checksum_of(contents: Contents) -> str:
    return _checksum(*pack(contents))


def write(contents: Contents, path: PathLike, *, force: bool) -> str:
    """Gives the checksum."""
    check_output(path, MODEL, force=force)
    if contents.revisions and _stated_checksums(path) & {each.parent for each in contents.revisions}:
        raise InputError(f"{path} holds a model that this one revises, and its scores need it. Choose another name.")
    metadata, arrays = pack(contents)
    metadata["checksum"] = _checksum(metadata, arrays)
    with whole_file(path) as file:
        file.write(safetensors.numpy.save(arrays, {_KEY: json.dumps(metadata)}))
    return metadata["checksum"]


def _stated_checksums(path: PathLike) -> set[str]:
    with (
        suppress(SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError),
        safe_open(path, "numpy") as file,
    ):
        metadata = json.loads((file.metadata() or {})[_KEY])
        return {metadata["checksum"], metadata.get("former_checksum")}
    return set()


def pack(contents: Contents) -> tuple[dict[str, Any], Arrays]:
    calibration, scorer, guide = contents.calibration, contents.calibration.scorer, contents.calibration.guide
    tensors = {
        **{f"guide.{name}": value for name, value in vars(guide).items() if isinstance(value, torch.Tensor)},
        "guide.sharpness": guide.layout.sharpness,
        "summary.mean": calibration.mean,
        "summary.sd": calibration.sd,
        "scoring.draws": scorer.draws,
        **{f"encoder.{name}": value for name, value in scorer.encoder.network.state_dict().items()},
    }
    if scorer.encoder.evidence is not None:
        tensors |= {f"evidence.{name}": value for name, value in scorer.encoder.evidence.state_dict().items()}
    if (study := calibration.study) is not None:
        tensors |= {f"study.{name}": getattr(study, name) for name in _STUDY_TENSORS}
    if isinstance(guide, Gaussian) and guide.skew is not None:
        tensors |= {f"skew.{name}": value for name, value in vars(guide.skew).items()}
    if isinstance(scorer, BankScorer):
        tensors |= {"scoring.spread": scorer.spread, "scoring.trust": scorer.draws.new_tensor([scorer.trust])}
    if scorer.points is not None:
        tensors |= {"scoring.offsets": scorer.points.offsets, "scoring.log_volume": scorer.points.log_volume}
    if calibration.chains is not None:
        tensors |= {"nuts.draws": calibration.chains.draws, "nuts.diverging": calibration.chains.diverging}
    arrays = {name: value.cpu().contiguous().numpy() for name, value in tensors.items() if value is not None}
    arrays["q"] = contents.q.needs
    metadata = {
        "format_version": FORMAT_VERSION,
        "model": {
            "name": contents.model.name,
            "population": asdict(contents.model.population),
            "rule": contents.model.rule,
            **{name: prior for name in _PRIORS if (prior := getattr(contents.model, name))},
        },
        "items": contents.q.items,
        "items_named": contents.q.named,
        "attributes": contents.q.attributes,
        "cuts": contents.cuts.T.tolist(),
        "scoring": {name: getattr(scorer, name) for name in ("grid", "auto_is_exact", "margin", "near_grid")},
        "design": asdict(contents.design),
        "coding": described_coding(contents.coding),
        "min_answered": contents.min_answered,
        "classes": asdict(contents.classes),
        "measurement": asdict(contents.measurement),
        "former_checksum": contents.former_checksum,
        "revisions": [asdict(each) for each in contents.revisions],
        "history": [asdict(entry) for entry in contents.history],
        "problems": contents.problems,
        "provenance": contents.provenance,
    }
    if study is not None:
        populations = [{"name": each.name, "population": asdict(each)} for each in study.populations]
        metadata["study"] = {"populations": populations, "scoring": study.scoring}
    if not scorer.encoder.built_in:
        metadata["encoder"] = type(scorer.encoder.network).__name__
    return metadata, arrays


def read(path: PathLike, device: torch.device, network: torch.nn.Module | None) -> tuple[Contents, str]:
    """With the checksum."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {})[_KEY])
            if metadata["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {metadata['format_version']}, from a newer pincvi; this one reads "
                    f"up to version {FORMAT_VERSION}. Upgrade pincvi."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if (checksum := metadata.pop("checksum")) != _checksum(metadata, arrays):
            raise InputError(f"{path} is damaged: its contents do not match its checksum. {_REMEDY}")
        if metadata["model"]["name"] not in POPULATIONS:
            raise InputError(
                f"{path} holds a {metadata['model']['name']!r} model, from a newer pincvi. Upgrade pincvi."
            )
        return unpack(migrated(metadata, checksum), arrays, device, network), checksum
    except InputError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is no pincvi model ({error}). {_remedy(path)}") from None


def _remedy(path: PathLike) -> str:
    if Path(path).suffix.lower() in (".csv", *PARQUET_SUFFIXES):
        return "Its name is a table's: give the saved model first, and the responses after it."
    return _REMEDY


def unpack(metadata: dict[str, Any], arrays: Arrays, device: torch.device, network: torch.nn.Module | None) -> Contents:
    described = metadata["model"]
    priors = {name: described.get(name) for name in _PRIORS}
    model = Model(population=_population(described), rule=described["rule"], **priors)
    q = QMatrix(arrays["q"], tuple(metadata["items"]), tuple(metadata["attributes"]), metadata["items_named"])
    program = program_for(model, q, device)
    tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    study, design = None, Design(**metadata["design"])
    if saved := metadata.get("study"):
        joint = Groups(program, list(map(_population, saved["populations"])))
        study = Study(joint, len(design.groups), saved["scoring"], **_under("study.", tensors))
        program = joint.members[study.scoring]

    scoring = metadata["scoring"]
    scoring |= {name: tuple(scoring[name]) for name in ("grid", "near_grid") if scoring[name]}
    encoder = _encoder(program, _under("encoder.", tensors), scoring["grid"], metadata.get("encoder"), network)
    if weights := _under("evidence.", tensors):
        encoder.evidence = Perceptron(program, np.random.default_rng(0), len(weights["biases.0"])).requires_grad_(False)
        encoder.evidence.load_state_dict(weights)
    own = _under("scoring.", tensors)
    points = BasePoints(own["offsets"], own["log_volume"]) if "offsets" in own else None
    chains = Chains(**draws) if (draws := _under("nuts.", tensors)) else None
    layout = program.layout.sharpened(tensors.get("guide.sharpness"))
    guide: Gaussian | Factored
    if "guide.scale" in tensors:
        skew = Skew(**pieces) if (pieces := _under("skew.", tensors)) else None
        guide = Gaussian(layout, tensors["guide.mean"], tensors["guide.scale"], skew)
        scorer = Scorer(program, encoder, own["draws"], points, **scoring)
    else:
        guide = Factored(layout, tensors["guide.mean"], tensors["guide.roots"], tensors["guide.loadings"])
        scoring |= {"trust": own["trust"].item(), "spread": own.get("spread")}
        scorer = BankScorer(program, encoder, own["draws"], points, **scoring)
    return Contents(
        model,
        q,
        np.array(metadata["cuts"]).T,
        Calibration(guide, chains, tensors["summary.mean"], tensors["summary.sd"], scorer, study),
        tuple(Entry(**entry) for entry in metadata["history"]),
        tuple(metadata["problems"]),
        metadata["provenance"],
        Measurement(**metadata["measurement"]),
        design,
        Coding(**metadata["coding"]),
        tuple(metadata["min_answered"]),
        tuple(Revision(**each) for each in metadata["revisions"]),
        ClassRule(**metadata["classes"]),
        metadata["former_checksum"],
    )


def described_coding(coding: Coding) -> dict[str, Any]:
    key = coding.key and {item: list(answers) or SCORED for item, answers in coding.key.items()}
    return asdict(coding) | {"key": key}


def _population(described: dict[str, Any]) -> Population:
    return POPULATIONS[described["name"]](**described["population"])


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _encoder(
    program: Program, weights: dict[str, torch.Tensor], grid: Shape, kind: str | None, network: torch.nn.Module | None
) -> Encoder:
    """`kind` is the class of the user's network, or None for the built-in one."""
    if kind is None and network is not None:
        raise InputError("This model has the built-in encoder. Leave out `encoder`.")
    if kind is not None and network is None:
        raise InputError(
            f"This model was fitted with its author's own encoder, a {kind}, and a file holds no code. Open it in "
            "Python with pincvi.load(path, encoder=module), giving a module of the same architecture."
        )
    if network is None and (natural := weights.get("natural")) is not None:
        estimated = program.estimates_population
        return Encoder(program, GridNetwork(program, natural, grid) if estimated else MessagePassing(program, natural))
    rng = np.random.default_rng(0)
    if network is None:
        encoder = Encoder(program, Perceptron(program, rng, len(weights["biases.0"])))
    else:
        encoder = make_encoder(program, network, rng)
    try:
        encoder.network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The encoder is not the {kind or 'network'} that this model saved. {error}") from None
    return encoder.requires_grad_(False)


def _checksum(metadata: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
