"""Turns the spec's files, globs and folders into a list of files, each once."""

import collections
import fnmatch
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from beam_pipeline.sources import archives, not_data, whole_files
from beam_pipeline.sources.base import File
from beam_pipeline.sources.formats import format_of, without_format
from beam_pipeline.sources.options import SourceOptions
from recordmill_core import files
from recordmill_core.errors import Error, listed, nearest, suggest
from recordmill_core.hashing import hash_strings


class Listing(NamedTuple):
    """The files that a source's paths stand for."""

    files: list[File]
    passed_over: dict[str, list[str]]
    """The paths that a folder or glob held and that are not read, by the reason."""

    @property
    def notes(self) -> list[str]:
        return [
            f"passed over in the source, as {reason}: {listed(paths)}." for reason, paths in self.passed_over.items()
        ]


class _Found(NamedTuple):
    """A file, which may lie in an archive."""

    path: str
    stamp: files.Stamp
    member: str = ""
    member_bytes: int = 0

    @property
    def identity(self) -> tuple[str, str]:
        return self.stamp.real_path, self.member

    @property
    def size(self) -> int:
        return self.member_bytes if self.member else self.stamp.size


class _Match(NamedTuple):
    root: str
    """The folder that the pattern starts from."""
    found: dict[str, _Found]
    """By path, with an archive as a folder."""
    passed_over: dict[str, str]
    """The reason, by path."""


def list_files(options: SourceOptions, is_output: Callable[[str], bool] = lambda path: False) -> Listing:
    """Lists each file once: in the order of the spec's paths, and by name within each."""
    patterns_by_split: Mapping[Any, list[str]] = (
        options.path if isinstance(options.path, dict) else {None: options.path}
    )
    matches = [
        (split, _expand(pattern, options.format, is_output))
        for split, patterns in patterns_by_split.items()
        for pattern in patterns
    ]
    if not matches:
        raise Error("the spec has no `source`. Name a file there, or pass `data`.")
    reasons = {path: reason for _, match in matches for path, reason in match.passed_over.items()}
    found: dict[str, tuple[_Found, str | None]] = {}
    roots: dict[str, str] = {}
    first_paths: dict[tuple[str, str], str] = {}
    for split, match in matches:
        for path, file in match.found.items():
            first = first_paths.setdefault(file.identity, path)
            if found.setdefault(first, (file, split))[1] != split:
                raise Error(f"source: {path} is in both {found[first][1]!r} and {split!r}.")
            reasons[path] = not_data.LINK
            roots.setdefault(path, match.root)
    # A lone file has no salt, so that a table splits alike under any name, in any format, and as a DataFrame.
    is_lone = len(found) == 1 and any(options.patterns in ([path], [file.path]) for path, (file, _) in found.items())
    common = posixpath.commonprefix([match.root.rstrip("/") + "/" for _, match in matches]).rpartition("/")[0]
    salts = [0] if is_lone else _salts([files.relative(path, common) for path in found])
    chosen = [
        File(
            file.path,
            file.size,
            format := options.format or format_of(path),
            index,
            salts[index],
            split,
            _values(path, options) | (_place(path, roots[path]) if format == whole_files.FORMAT else {}),
            stamp=file.stamp,
            member=file.member,
        )
        for index, (path, (file, split)) in enumerate(found.items())
    ]
    passed_over = collections.defaultdict(list)
    for path in sorted(reasons.keys() - found.keys()):
        passed_over[reasons[path]].append(files.relative(path, common))
    return Listing(chosen, dict(passed_over))


def _salts(names: Sequence[str]) -> list[int]:
    """Hashes each file's path inside the source, so that moving the source, or changing its format, moves no row."""
    stems = collections.Counter(map(without_format, names))
    distinct = [without_format(name) if stems[without_format(name)] == 1 else name for name in names]
    return list(hash_strings(pa.array(distinct)).tolist())


def _expand(pattern: str, format: str | None, is_output: Callable[[str], bool]) -> _Match:
    inside = re.fullmatch(r"(.*?\.zip)(?:/(.*))?", pattern, re.IGNORECASE)
    if inside and (stamp := files.stamp(inside[1])) is not None:
        return _expand_archive(inside[1], stamp, format, inside[2] or "")
    if (stamp := files.stamp(pattern)) is not None:
        match = _Match(files.parent(pattern), {pattern: _Found(pattern, stamp)}, {})
    else:
        match = _expand_folder(pattern, format)
    found = {path: file for path, file in match.found.items() if not is_output(file.stamp.real_path)}
    if not found:
        raise Error(f"source: {pattern} is among the files that the job would replace. Choose another --out.")
    return _with_members(match._replace(found=found), format)


def _expand_archive(archive: str, stamp: files.Stamp, format: str | None, pattern: str = "") -> _Match:
    sizes = archives.sizes_in(archive, stamp)
    if pattern in sizes:
        data, passed_over = [pattern], dict[str, str]()
    else:
        matched = [path for path in sizes if _matches(path.split("/"), pattern.split("/") if pattern else [])]
        data, passed_over = not_data.sort_out(None, matched, sizes, format)
    if not data:
        raise Error(f"source: no data file matches {files.join(archive, pattern)}. {suggest(pattern, sizes)}")
    not_data.refuse_table_formats(archive, data, sizes)
    found = {f"{archive}/{path}": _Found(archive, stamp, path, sizes[path]) for path in data}
    return _Match(archive, found, {f"{archive}/{path}": reason for path, reason in passed_over.items()})


def _with_members(match: _Match, format: str | None) -> _Match:
    """Swaps each archive for its files, but for those that also lie unpacked beside it."""
    unpacked = {(files.name(path), file.size) for path, file in match.found.items()}
    found, passed_over = {}, dict(match.passed_over)
    for path, file in match.found.items():
        if not archives.is_archive(path):
            found[path] = file
            continue
        inner = _expand_archive(path, file.stamp, format)
        copies = {name for name, member in inner.found.items() if (files.name(name), member.size) in unpacked}
        found |= {name: member for name, member in inner.found.items() if name not in copies}
        passed_over |= inner.passed_over | dict.fromkeys(copies, not_data.UNPACKED)
    return _Match(match.root, found, passed_over)


def _expand_folder(pattern: str, format: str | None) -> _Match:
    root = pattern
    while re.search(r"[*?\[]", root) and not files.is_folder(root):
        root = files.parent(root)
    steps = files.relative(pattern, root).split("/") if root != pattern else []
    everything = files.stamps_below(root)
    matched = {path: stamp for path, stamp in everything.items() if _matches(path.split("/"), steps)}
    data, passed_over = not_data.sort_out(root, matched, everything.keys(), format)
    if data:
        not_data.refuse_table_formats(root, data, everything.keys())
        stamps = _without_links({files.join(root, path): matched[path] for path in data}, files.real(root), root)
        reasons = dict.fromkeys(data, not_data.LINK) | passed_over
        found = {path: _Found(path, stamp) for path, stamp in stamps.items()}
        return _Match(root, found, {files.join(root, path): reason for path, reason in reasons.items()})
    if steps or files.is_folder(root):
        raise Error(f"source: no data file matches {pattern}.")
    near = nearest(files.name(pattern), files.children(files.parent(pattern)))
    raise Error(f"source: {pattern} does not exist." + (f" Did you mean {near!r}?" if near else ""))


def _without_links(stamps: Mapping[str, files.Stamp | None], real_root: str, root: str) -> dict[str, files.Stamp]:
    """Leaves out the links to files that are also there under their own names."""
    kept = {}
    for path, stamp in stamps.items():
        if stamp is None:
            raise Error(f"source: {path} is a link to a file that does not exist.")
        own_name = files.join(root, files.relative(stamp.real_path, real_root))
        if own_name == path or own_name not in stamps:
            kept[path] = stamp
    return kept


def _matches(path: Sequence[str], steps: Sequence[str]) -> bool:
    """Tells whether a glob matches a file or one of the folders above it."""
    if not steps or not path:
        return not steps
    if steps[0] == "**":
        return _matches(path, steps[1:]) or _matches(path[1:], steps)
    return fnmatch.fnmatchcase(path[0], steps[0]) and _matches(path[1:], steps[1:])


def _place(path: str, root: str) -> dict[str, str]:
    """Returns the columns that say where a file lies."""
    return {"file": files.relative(path, root), "folder": files.name(files.parent(path))}


def _values(path: str, options: SourceOptions) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in files.parent(path).split("/") if "=" in folder)
    values = {key: urllib.parse.unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
    if (named := options.values_in(path)) is None:
        raise Error(f"source.path_columns: {path} does not match {options.path_columns!r}.")
    return values | named
