"""Turns the spec's files, globs and folders into a list of files."""

import fnmatch
import re
import urllib.parse
from collections.abc import Callable, Sequence
from os.path import commonpath

import pyarrow as pa

from beam_pipeline import files
from beam_pipeline.errors import Error, nearest
from beam_pipeline.hashing import hash_strings
from beam_pipeline.sources.base import File
from beam_pipeline.sources.formats import format_of
from beam_pipeline.sources.options import SourceOptions

_NOT_DATA = re.compile(r"(^|/)(readme|license)[^/]*$|\.(md|ya?ml|py|pyc|crc|html|png|jpe?g|gif|bmp)$", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))")
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)+$")


def list_files(options: SourceOptions, is_output: Callable[[str], bool] = lambda path: False) -> list[File]:
    """Returns each file once: in the order of the spec's paths, and by name within each."""
    groups: dict[str | None, list[str]] = (
        dict(options.path.items()) if isinstance(options.path, dict) else {None: options.path}
    )
    found: dict[str, tuple[int, str | None]] = {}
    roots = []
    for split, patterns in groups.items():
        for pattern in patterns:
            root, sizes = _expand(pattern)
            roots.append(root)
            if all(map(is_output, sizes)):
                raise Error(f"source: {pattern} is among the files that the job would replace. Choose another --out.")
            for path, size in sizes.items():
                if not is_output(path) and found.setdefault(path, (size, split))[1] != split:
                    raise Error(f"source: {path} is in both {found[path][1]!r} and {split!r}.")
    if not found:
        raise Error("the spec has no `source`. Name a file there, or pass `data`.")
    common = commonpath([root.rstrip("/") + "/" for root in roots]).rpartition("/")[0]
    # A lone file has no salt, so that a table splits alike under any name, in any format, and as a DataFrame.
    is_lone = list(groups.values()) == [list(found)] and len(found) == 1
    stems = pa.array([_SUFFIXES.sub("", files.relative(path, common)) for path in found])
    salts = [0] if is_lone else hash_strings(stems).tolist()
    return [
        File(path, size, options.format or format_of(path), index, salts[index], split, _values(path, options))
        for index, (path, (size, split)) in enumerate(found.items())
    ]


def _expand(pattern: str) -> tuple[str, dict[str, int]]:
    """Returns the folder that a pattern starts from, and the size of each file that it names."""
    if (size := files.size(pattern)) is not None:
        return files.parent(pattern), {pattern: size}
    root = pattern
    while re.search(r"[*?\[]", root) and not files.is_folder(root):
        root = files.parent(root)
    steps = files.relative(pattern, root).split("/") if root != pattern else []
    sizes = {path: size for path, size in files.walk(root).items() if _matches(path.split("/"), steps)}
    sizes = {files.join(root, path): size for path, size in sizes.items() if not _HIDDEN.search(path)}
    if sizes := {path: size for path, size in sizes.items() if not _NOT_DATA.search(files.relative(path, root))}:
        return root, sizes
    if steps or files.is_folder(root):
        raise Error(f"source: no data file matches {pattern}.")
    near = nearest(files.name(pattern), files.children(files.parent(pattern)))
    raise Error(f"source: {pattern} does not exist." + (f" Did you mean {near!r}?" if near else ""))


def _matches(path: Sequence[str], steps: Sequence[str]) -> bool:
    """Tells whether a glob matches a file or one of the folders above it."""
    if not steps or not path:
        return not steps
    if steps[0] == "**":
        return _matches(path, steps[1:]) or _matches(path[1:], steps)
    return fnmatch.fnmatchcase(path[0], steps[0]) and _matches(path[1:], steps[1:])


def _values(path: str, options: SourceOptions) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in files.parent(path).split("/") if "=" in folder)
    values = {key: urllib.parse.unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
    if (named := options.values_in(path)) is None:
        raise Error(f"source.path_columns: {path} does not match {options.path_columns!r}.")
    return values | named
