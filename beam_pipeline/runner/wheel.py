"""Packs the running copy of recordmill for Dataflow's workers, pinned to the versions that are installed beside it."""

import base64
import hashlib
import importlib.metadata
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_ROOT = Path(__file__).parents[2]
_EXTRA = "pretrained"
_PACKAGES = ("beam_pipeline", "recordmill", "recordmill_core", "trainer")


def _project() -> tuple[str, list[str]]:
    """Returns the version and the requirements, the extra's among them: a checkout's, or else those installed."""
    if (path := _ROOT / "pyproject.toml").is_file():
        project = tomllib.loads(path.read_text(encoding="utf-8")).get("project", {})
        if project.get("name") == "recordmill":
            of_extra = [f'{name}; extra == "{_EXTRA}"' for name in project["optional-dependencies"][_EXTRA]]
            return project["version"], project["dependencies"] + of_extra
    return importlib.metadata.version("recordmill"), importlib.metadata.requires("recordmill") or []


def pinned(requirements: list[str], extra: str = "") -> list[str]:
    """Returns the installed version of everything that the requirements lead to."""
    versions: dict[str, str] = {}
    pending = [(requirement, extra) for requirement in requirements]
    while pending:
        text, chosen = pending.pop()
        name = canonicalize_name((requirement := Requirement(text)).name)
        if name not in versions and (not requirement.marker or requirement.marker.evaluate({"extra": chosen})):
            versions[name] = importlib.metadata.version(name)
            pending += [(further, "") for further in importlib.metadata.requires(name) or []]
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def build_wheel(folder: str, has_encoder: bool = False) -> str:
    """Packs the installed project into a wheel in `folder`, for a cluster's workers, and returns its path."""
    version, requirements = _project()
    paths = [
        path
        for package in _PACKAGES
        for path in sorted((_ROOT / package).rglob("*"))
        if path.suffix in (".py", ".html")
    ]
    contents = {path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in paths}
    info = f"recordmill-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", "Name: recordmill", f"Version: {version}"]
    contents[f"{info}/METADATA"] = "\n".join(
        [*lines, *(f"Requires-Dist: {pin}" for pin in pinned(requirements, _EXTRA if has_encoder else "")), ""]
    ).encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: recordmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    wheel = Path(folder, f"recordmill-{version}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return str(wheel)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
