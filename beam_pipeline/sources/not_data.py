"""Tells which files in a folder are not its rows, and refuses a folder whose files are not simply its rows.

Paths here are relative to `root`, the folder that was listed.
"""

import contextlib
import re
from collections.abc import Collection, Iterator

from beam_pipeline.sources import whole_files
from recordmill_core import files
from recordmill_core.errors import Denied, Error, StoreError
from recordmill_core.folder.manifest import CHECKPOINTS, LOGS, Manifest, ModelCard, Predictions, Results
from recordmill_core.folder.scratch import PREFIX

HIDDEN, OTHER, LINK, OUTPUT = "hidden", "not data", "links to files that are read", "earlier output of recordmill"
UNPACKED = "also unpacked beside their archive"
_HIDDEN = re.compile(r"(^|/)(\.[^/]+|_[^/=]*|~\$[^/]*)(/|$)")
# Hugging Face and tensorflow-datasets write this file, and others that describe the data, beside the data.
_DATA_SET_INFO = "dataset_info.json"
_IN_DATA_SET = re.compile(
    r"\.labels\.txt$|(^|/)(dataset_info|features|metadata|state|[^/]*\.(metadata|image|text))\.json$|cache-\w+\.arrow$"
)
_OTHER = re.compile(
    r"(^|/)((readme|licen[cs]e)(\.txt|\.rst)?|(dataset_dict|dataset-metadata|datapackage)\.json)$"
    r"|\.(md|pdf|ya?ml|py|pyc|crc|html)$|(^|/)(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
_DESCRIPTIONS = {description.FILE: description for description in (Manifest, ModelCard, Predictions, Results)}
# Each keeps a log beside its Parquet files, which says that some of their rows are deleted or replaced.
_TABLE_LOGS = {
    "a Delta table": r"_delta_log/.*",
    "an Iceberg table": r"metadata/[^/]*\.metadata\.json(\.gz)?",
    "a Hudi table": r"\.hoodie/.*",
}
_LOG_FOLDERS = ("_delta_log", "metadata", ".hoodie")


def sort_out(
    root: str | None, matched: Collection[str], everything: Collection[str], format: str | None
) -> tuple[list[str], dict[str, str]]:
    """Returns the data among the matched files, and why each other file, or its whole folder, is passed over.

    An archive's files have no `root`. Images and sounds are the data where there is no other, or `format` says so.
    """
    outputs = {} if root is None else _earlier_outputs(root, everything)
    data_sets = {files.parent(path) for path in everything if files.name(path) == _DATA_SET_INFO}
    data: list[str] = []
    media: list[str] = []
    in_outputs: list[str] = []
    passed_over: dict[str, str] = {}
    for path in matched:
        if hidden := _HIDDEN.search(path):
            passed_over |= {} if hidden[2].startswith(PREFIX) else {path[: hidden.end()]: HIDDEN}
        elif _OTHER.search(path) or (files.parent(path) in data_sets and _IN_DATA_SET.search(path)):
            passed_over |= {} if path in outputs else {path: OTHER}
        elif path in outputs:
            in_outputs.append(path)
        else:
            (media if re.search(whole_files.NAMES, path, re.IGNORECASE) else data).append(path)
    if media and (format == whole_files.FORMAT or not (data or format)):
        data, media = media, data
    passed_over |= dict.fromkeys(media, OTHER)
    if not data:  # Then it is those records that are asked for.
        return in_outputs, passed_over
    return data, passed_over | {outputs[path]: OUTPUT for path in in_outputs}


def _earlier_outputs(root: str, everything: Collection[str]) -> dict[str, str]:
    """Maps each file that recordmill wrote to the folder that it published."""
    outputs: dict[str, str] = {}
    for path in everything:
        if description := _DESCRIPTIONS.get(files.name(path)):
            folder = files.parent(path)
            try:
                inventory = description.read(files.join(root, folder), verify=False).inventory
            except StoreError:
                raise
            except Error:  # Another program's file has that name.
                continue
            written = [path, *(files.join(folder, inner) for inner in inventory)]
            outputs |= dict.fromkeys(written, f"{folder or '.'}/")
        elif found := re.fullmatch(
            rf"(.*/|)({CHECKPOINTS}/last\.(?:zip|npz)|{LOGS}/[^/]+/events\.out\.tfevents[^/]*)", path
        ):
            outputs[path] = found[1] or "./"
    return outputs


def refuse_table_formats(root: str, data: Collection[str], everything: Collection[str]) -> None:
    """Raises an Error if any of the data lies in a table whose log would have to be read."""
    logs = [files.join(root, path) for path in everything if any(f"{name}/" in path for name in _LOG_FOLDERS)]
    for folder in _above(root):
        for log_folder in (files.join(folder, name) for name in _LOG_FOLDERS):
            with contextlib.suppress(OSError, Denied):  # What lies above the source may not be the user's to read.
                logs += [files.join(log_folder, name) for name in files.children(log_folder)]
    for noun, pattern in _TABLE_LOGS.items():
        for table in {found[1] for log in logs if (found := re.fullmatch(f"(.*)/{pattern}", log))}:
            if any(files.join(root, path).startswith(f"{table}/") for path in data):
                raise Error(
                    f"source: {table} is {noun}, so its files also hold rows that were deleted or replaced. "
                    "Export it as plain Parquet, or read it with its own library and pass that table as `data`."
                )


def _above(folder: str) -> Iterator[str]:
    while (folder := files.parent(folder)).strip("/") and not folder.endswith(":"):
        yield folder
