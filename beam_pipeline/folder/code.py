"""The user's own functions: copying their files into a folder, loading them from it, and reporting their faults."""

import ast
import contextlib
import functools
import importlib
import linecache
import os
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from beam_pipeline import files
from beam_pipeline.errors import Error, suggest
from beam_pipeline.options import CALLABLE, FunctionRef

FOLDER = "code"
_OWN_FILES = re.compile(
    re.escape(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))) + "/(beam_pipeline|trainer)/|<frozen "
)
_IMPORTING = threading.RLock()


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
    return function if isinstance(function, str) else getattr(function, "__name__", repr(function))


@dataclass(frozen=True)
class Code:
    """The text of the user's files, by file name. It travels in the job, so it reaches every worker."""

    texts: Mapping[str, str]

    @classmethod
    def gather(cls, functions: Iterable[FunctionRef], base: str) -> Self:
        """Reads the files that the functions name, and the files beside them that those import."""
        places = [function.rpartition(":")[0] for function in functions if isinstance(function, str)]
        pending = [files.resolve(place, base) for place in places if place.endswith(".py")]
        pending += [path for place in places if files.is_file(path := files.join(base, f"{place}.py"))]
        texts: dict[str, str] = {}
        while pending:
            path = pending.pop()
            name, text = files.name(path), files.read_text(path)
            if name not in texts:
                texts[name] = text
                neighbours = (files.join(files.parent(path), needed) for needed in _imported_files(name, text))
                pending += filter(files.is_file, neighbours)
            elif texts[name] != text:
                raise Error(f"two different code files are named {name}. Rename one.")
        return cls(texts)

    @classmethod
    def read(cls, folder: str) -> Self:
        folder = files.join(folder, FOLDER)
        return cls({name: files.read_text(files.join(folder, name)) for name in files.walk(folder, recursive=False)})

    def write(self, folder: str) -> None:
        for name, text in self.texts.items():
            files.write(files.join(folder, FOLDER, name), text)

    def load(self, function: FunctionRef, option: str) -> Callable[..., Any]:
        """Returns the function that the spec's `option` names."""
        if callable(function):
            return function
        if function == CALLABLE:
            raise Error(f"`{option}` was a Python callable, and a folder never stores one. Pass it again: {option}=…")
        place, _, name = function.rpartition(":")
        file = files.name(place).removesuffix(".py") + ".py"
        with blamed_on(function), _IMPORTING:
            module = _run(file, tuple(self.texts.items())) if file in self.texts else importlib.import_module(place)
        if not callable(found := getattr(module, name, None)):
            defined = [key for key, value in vars(module).items() if callable(value)]
            raise Error(f"{option}: {place} has no function {name!r}. {suggest(name, defined)}")
        return found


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
