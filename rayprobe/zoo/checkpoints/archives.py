"""Reads the zip archives of `torch.save`: one folder with a pickle, and a file for each storage."""

from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from rayprobe.common.errors import RayprobeError
from rayprobe.zoo.checkpoints import pickles
from rayprobe.zoo.checkpoints.rebuilding import rebuild
from rayprobe.zoo.checkpoints.storages import Storages

MAGIC = b"PK\x03\x04"


def read(path: Path) -> Any:
    storages = Storages(path)
    with ZipFile(path) as archive:
        members = {member.filename.split("/", 1)[-1]: member for member in archive.infolist()}
        _require_checkpoint(members, path)
        if "byteorder" in members:
            storages.byte_order = _content(archive, members["byteorder"], storages).decode()
            if storages.byte_order not in ("little", "big"):
                raise ValueError("its byte order is unknown")
        pickled = _content(archive, members["data.pkl"], storages)
        description = pickles.read(BytesIO(pickled), path)
        for key in description.dtypes:
            member = members[f"data/{key}"]
            with _open(archive, member) as file:
                storages.read(key, file, member.file_size)
    return rebuild(description.content, storages)


def _content(archive: ZipFile, member: ZipInfo, storages: Storages) -> bytes:
    storages.claim(member.file_size)
    with _open(archive, member) as file:
        # Without a size, zipfile would unpack more than the member declares.
        return file.read(member.file_size)


def _open(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    # torch reads no other method, and zipfile unpacks the others without a limit.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that torch does not read")
    # torch.save can be told to skip its checksums. zipfile checks only a member that has one.
    if member.CRC == 0:
        del member.CRC
    return archive.open(member)


def _require_checkpoint(members: Collection[str], path: Path) -> None:
    """Refuses the other zip archives that pass for a checkpoint."""
    if "archive_format" in members or "serialized_exported_program.json" in members:
        raise RayprobeError(
            f"{path} is a torch.export archive, and torch.export.load can run code from one. If "
            "you trust it, give --plugin torch a factory that returns "
            "torch.export.load(path).module(). Otherwise ask for ONNX or safetensors."
        )
    if "constants.pkl" in members:
        raise RayprobeError(
            f"{path} is a TorchScript archive, whose code is never run. If you trust it, give "
            "--plugin torch a factory that loads it. Otherwise ask for ONNX or safetensors."
        )
    if "data.pkl" not in members:
        raise RayprobeError(
            f"{path} is a zip archive that torch.save did not write. If it holds a checkpoint, "
            "unpack it first."
        )
