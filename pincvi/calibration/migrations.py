"""Bringing older models and records up to date. docs/reference/file-format.md describes every version."""

from typing import Any

from pincvi.inference.plan import learns_prior

FORMAT_VERSION = 2
RECORD_VERSION = 2

# In version 1 a class followed the mean alone.
_FIRST_CLASSES = {"require_answer": False, "report_all": True, "confidence": None}
_FIRST_SCHEDULE = (14, 6, 3, 1.0), (56, 12, 3, 1.0), (224, 24, 3, 1.0), (2**31, 48, 3, 1.0)  # of passing messages


def migrated(metadata: dict[str, Any], checksum: str) -> dict[str, Any]:
    """A model's metadata in the current format. The model goes on giving the classes that it gave."""
    if metadata["format_version"] == 1:
        attributes = len(metadata["attributes"])
        metadata = {"design": {}, "min_answered": (), "revisions": ()} | metadata
        metadata |= {
            "coding": {"blank": "not_administered"} | metadata.get("coding", {}),
            "scoring": metadata["scoring"] | {"grid_for_all": False},
            "classes": _FIRST_CLASSES | {"from_encoder": True},
            "measurement": {"reliability": attributes * [None]},
            "former_checksum": checksum,
        }
    bank = learns_prior(len(metadata["items"]), len(metadata["attributes"]))
    metadata["model"].setdefault("item_prior", "uniform" if bank else "auto")  # which is uniform in a form
    metadata["model"].setdefault("link", "identity")
    return {"schedule": _FIRST_SCHEDULE} | metadata


def migrated_record(record: dict[str, Any]) -> dict[str, Any]:
    """The provenance of scores in the current form, except that one of version 1 keeps the answer key that it holds."""
    if record["record_version"] == 1:
        record |= {"classes": dict(_FIRST_CLASSES), "key": "record" if record["coding"].get("key") else None}
    return record
