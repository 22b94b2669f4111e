"""The file itself: a ZIP archive of one JSON document and its numbers."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from panne.design.calls import check_calls
from panne.design.spec import Spec
from panne.errors import ModelFileError
from panne.estimation import Call
from panne.files import replacing
from panne.model.baseline import baseline, has_baseline
from panne.model.fitted import FittedModel, stored_names
from panne.model.several import SeveralModel
from panne.persistence.encoding import Decoder, Encoder, require
from panne.persistence.redaction import redact_specs
from panne.persistence.responses import check_whole
from panne.persistence.schema import FORMAT, STATISTICS
from panne.version import __version__

LIMITS = {"model.json": 128 << 20, "arrays.bin": 4 << 30}  # bytes


def _without_code(call: Call) -> Call:
    weights = call.weights if call.weights is None or isinstance(call.weights, str) else True
    groups = call.groups and {
        name: [group] if isinstance(group, str) else [str(column) for column in group]
        for name, group in call.groups.items()
    }
    return replace(call, weights=weights, functions=None, groups=groups)


def _encoded(model: FittedModel, spec: Spec, encode: Encoder) -> dict[str, Any]:
    values = model.stored() | ({"baseline": baseline(model)} if has_baseline(model) else {})
    statistics = {key: values[name] for key, name in STATISTICS.items() if name in values}
    record = replace(model.complete, call=_without_code(model.call), spec=spec)
    return {"record": encode(record), "statistics": encode(statistics)}


def _decoded(entry: Any, decode: Decoder, functions: Any) -> FittedModel:
    record, statistics = decode(entry["record"]), decode(entry["statistics"])
    record = replace(record, call=replace(record.call, functions=functions))
    names = (*stored_names(record), *["baseline"] * has_baseline(FittedModel(record)))
    values = {name: statistics[key] for key, name in STATISTICS.items() if name in names}
    return FittedModel(record, statistics=values)


def write_model(model: FittedModel | SeveralModel, path: str | os.PathLike[str]) -> None:
    """Write a model file."""
    encode, document = Encoder(), {"format": FORMAT, "written_by": f"panne {__version__}"}
    if isinstance(model, SeveralModel):
        document["joint"] = encode(replace(model.joint, call=_without_code(model.call)))
        document["predictors"] = [
            _encoded(part, spec, encode)
            for part, spec in zip(model.parts, redact_specs(model.parts), strict=True)
        ]
    else:
        document |= _encoded(model, redact_specs([model])[0], encode)
    try:
        check_whole(model)  # now, rather than when it is too late to fit again
    except ValueError as error:
        raise ModelFileError(f"This model could not be loaded again: {error}.") from error
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    members: dict[str, list[Any]] = {"model.json": [text], "arrays.bin": encode.blocks}
    for name, blocks in members.items():
        _check_size(name, sum(memoryview(block).nbytes for block in blocks))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, blocks in members.items():
            # ZipInfo's date is fixed, so the same model gives the same bytes.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                for block in blocks:
                    member.write(memoryview(block))


def read_model(
    path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None
) -> FittedModel | SeveralModel:
    """Read a model file, or raise a `ModelFileError`."""
    check_calls((), functions)
    with open(Path(path).expanduser(), "rb") as file:
        try:
            return _read(file, functions)
        except ModelFileError:
            raise
        except Exception as error:  # a damaged file can fail in any way
            cause = (
                str(error)[:200]
                if isinstance(error, ValueError | zipfile.BadZipFile)
                else repr(error)[:200]
            )
            message = f"{os.fspath(path)} is damaged, or is not a panne model file: {cause}"
            raise ModelFileError(message.rstrip(".") + ".") from error


def _read(file: BinaryIO, functions: Any) -> FittedModel | SeveralModel:
    _check_size("arrays.bin", os.fstat(file.fileno()).st_size - LIMITS["model.json"])
    with zipfile.ZipFile(file) as archive:
        document = json.loads(_member(archive, "model.json"))
        version = document["format"]
        require(type(version) is int and version >= 1, "its format is not valid")
        if version > FORMAT:
            raise ModelFileError(
                f"This model file has format {version}, and panne {__version__} reads up to "
                f"format {FORMAT}. Upgrade panne."
            )
        decode = Decoder(_member(archive, "arrays.bin"), version)
    model: FittedModel | SeveralModel
    if "joint" in document:
        joint = decode(document["joint"])
        parts = [_decoded(entry, decode, functions) for entry in document["predictors"]]
        model = SeveralModel(replace(joint, call=replace(joint.call, functions=functions)), parts)
    else:
        model = _decoded(document, decode, functions)
    require(decode.offset == len(decode.numbers), "its arrays do not match its description")
    with np.errstate(all="ignore"):
        check_whole(model)
    return model


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    _check_size(name, info.file_size)
    # Without compression, reading takes memory in proportion to the file.
    require(info.compress_type == zipfile.ZIP_STORED, f"{name} must not be compressed")
    return archive.read(info)


def _check_size(name: str, size: int) -> None:
    if size > LIMITS[name]:
        raise ModelFileError(
            f"The model is too large for a model file: {name} may hold {LIMITS[name] >> 20:,} MiB."
        )
