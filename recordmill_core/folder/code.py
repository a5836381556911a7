"""The user's own functions: copying their files into a folder, loading them from it, and reporting their faults."""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import linecache
import os
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from recordmill_core import files
from recordmill_core.errors import Error, suggest
from recordmill_core.folder.contents import Contents
from recordmill_core.options import CALLABLE, FunctionRef

FOLDER = "code"
_OWN_FILES = re.compile(
    re.escape(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    + "/(beam_pipeline|recordmill_core|trainer)/|<frozen "
)
_IMPORTING = threading.RLock()
_DEEPEST_CALL = 2


@contextlib.contextmanager
def blamed_on(function: FunctionRef) -> Iterator[None]:
    """Turns an exception from the user's function into an Error that shows the user's own traceback."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_own(frame.filename)]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise Error(f"{title(function)} failed:\n{''.join(lines).rstrip()}") from None


def _is_own(filename: str) -> bool:
    return bool(_OWN_FILES.match(filename)) or filename == contextlib.__file__


def title(function: FunctionRef) -> str:
    """Returns what to call a user's function in a message."""
    return function if isinstance(function, str) else getattr(function, "__name__", repr(function))


@dataclass(frozen=True)
class Code:
    """The text of the user's files, by file name. It travels in the job, so it reaches every worker."""

    texts: Mapping[str, str]

    def extended(self, functions: Iterable[FunctionRef], helpers: Sequence[str], base: str) -> "Code":
        """Adds the files that the functions name, and the spec's `code`. Folders get shared, so nothing else."""
        places = [function.rpartition(":")[0] for function in functions if isinstance(function, str)]
        paths = [files.resolve(place, base) for place in [*places, *helpers] if place.endswith(".py")]
        paths += [path for place in places if files.is_file(path := files.join(base, f"{place}.py"))]
        if others := [helper for helper in helpers if not helper.endswith(".py")]:
            raise Error(f"code: {others[0]} is not a Python file.")
        texts: dict[str, str] = {}
        for path in paths:
            if texts.setdefault(files.name(path), text := files.read_text(path)) != text:
                raise Error(f"two different code files are named {files.name(path)}. Rename one.")
        for path in paths:
            for needed in sorted(_imported_files(files.name(path), texts[files.name(path)]) - {*texts, *self.texts}):
                _refuse_neighbour(path, needed)
        return Code({**self.texts, **texts})

    @classmethod
    def read(cls, description: Contents, folder: str) -> Self:
        """Reads the files that a data folder or a model folder holds."""
        local = description.local_folder(folder, FOLDER)
        return cls({name: files.read_text(files.join(local, name)) for name in files.walk(local, recursive=False)})

    def write(self, folder: str) -> None:
        for name, text in self.texts.items():
            files.write(files.join(folder, FOLDER, name), text)

    def digest(self, function: FunctionRef) -> str:
        """Returns a hash that changes with what a function does, but not with its comments or its file's name."""
        if callable(function) or (file := _file_of(function)) not in self.texts:
            return hashlib.sha256(_described(self.load(function, "the function"), depth=0).encode()).hexdigest()
        needed = [file]
        for name in needed:
            needed += sorted(_imported_files(name, self.texts[name]) & self.texts.keys() - set(needed))
        trees = [ast.dump(ast.parse(self.texts[name])) for name in needed]
        return hashlib.sha256(repr([function.rpartition(":")[2], *trees]).encode()).hexdigest()

    def load(self, function: FunctionRef, option: str) -> Callable[..., Any]:
        """Returns the function that the spec's `option` names."""
        if callable(function):
            return function
        if function == CALLABLE:
            raise Error(f"`{option}` was a Python callable, and a folder never stores one. Pass it again: {option}=…")
        place, _, name = function.rpartition(":")
        file = _file_of(function)
        with blamed_on(function), _IMPORTING:
            module = _run(file, tuple(self.texts.items())) if file in self.texts else importlib.import_module(place)
        if not callable(found := getattr(module, name, None)):
            defined = [key for key, value in vars(module).items() if callable(value)]
            raise Error(f"{option}: {place} has no function {name!r}. {suggest(name, defined)}")
        return found


def _file_of(function: str) -> str:
    return files.name(function.rpartition(":")[0]).removesuffix(".py") + ".py"


def _refuse_neighbour(path: str, needed: str) -> None:
    neighbour, package = files.join(files.parent(path), needed), needed.partition(".")[0]
    if files.is_file(neighbour):
        raise Error(
            f"{files.name(path)} imports {needed}, which the spec does not name. Add `code: [{needed}]` to have it "
            "copied into the data and model folders, unless it holds a secret."
        )
    if files.is_folder(files.join(files.parent(path), package)) and not importlib.util.find_spec(package):
        raise Error(f"{files.name(path)} imports the folder {package}. Install it, or name single files under `code`.")


def _described(value: object, depth: int) -> str:
    """Describes a callable by its instructions and by the plain values and functions that it uses."""
    if isinstance(value, functools.partial):
        value = (value.func, value.args, *sorted(value.keywords.items()))
    if isinstance(value, types.FunctionType) and depth < _DEEPEST_CALL:
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        value = (value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()], used)
        depth += 1
    if isinstance(value, types.CodeType):
        value = (value.co_code, value.co_names, value.co_consts)
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_described(item, depth) for item in value) + ")"
    return repr(value) if isinstance(value, str | bytes | int | float) else type(value).__name__


def _imported_files(name: str, text: str) -> set[str]:
    with blamed_on(name):
        nodes = list(ast.walk(ast.parse(text, name)))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}
    return {f"{module}.py" for module in modules}


@functools.lru_cache(maxsize=64)
def _run(file: str, texts: tuple[tuple[str, str], ...]) -> types.ModuleType:
    """Runs one file as a module whose imports find the user's other files first."""

    def find(name: str, *args: Any, **kwargs: Any) -> types.ModuleType:
        if f"{name}.py" != file and f"{name}.py" in dict(texts):
            return _run(f"{name}.py", texts)
        return __import__(name, *args, **kwargs)

    text = dict(texts)[file]
    # The prefix keeps a user's `random.py` or `types.py` from replacing the real one.
    module = types.ModuleType(f"recordmill_user_{file.removesuffix('.py')}")
    vars(module).update(__file__=file, __builtins__=vars(sys.modules["builtins"]) | {"__import__": find})
    sys.modules[module.__name__] = module
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), vars(module))
    return module
