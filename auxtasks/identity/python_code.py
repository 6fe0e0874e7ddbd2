"""Digests of Python code that JAX cannot trace, such as a gymnasium env or a metric.

They come from the objects in memory and not from source files, so they describe the code that will really run.
Comments, docstrings and whatever the code never names make no difference.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from auxtasks.identity.digests import digest, file_digest

_LIBRARIES = (
    *("auxtasks", "auxtasks_hosts", "auxtasks_benchmarks"),
    *("jax", "flax", "optax", "numpy", "scipy", "gymnasium", "gymnax", "ale_py"),
)
_ANNOTATING = ("__doc__", "__firstlineno__")
_DEEPEST = 20


class Inspection(NamedTuple):
    """What some code is made of.

    Attributes:
        code: a digest of the instructions of every function that it can reach.
        data: by name, a digest of each global, default, attribute and file that those functions name.
    """

    code: str
    data: dict[str, str]


def inspect_code(*things: Any, values: Mapping[str, Any] | None = None) -> Inspection:
    """Inspect functions, classes or objects, and any other named ``values`` that they are given.

    References are followed within the things' own packages, and into any module outside site-packages.
    """
    walk = _Walk({_package_of(_module_of(thing)) for thing in things})
    for thing in things:
        walk.add_data("options", thing)
    for name, value in (values or {}).items():
        walk.add_data(name, value)
    return Inspection(digest(sorted(walk.code)), {name: digest(sorted(found)) for name, found in walk.data.items()})


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._visited: dict[int, Any] = {}
        self._enclosing: list[int] = []
        self.code: set[str] = set()
        self.data: dict[str, set[str]] = {}

    def add_data(self, name: str, value: Any) -> None:
        self.data.setdefault(name, set()).add(digest(self._describe(value)))

    def _follows(self, module_name: str) -> bool:
        package = _package_of(module_name)
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module_name), "__file__", None)
        return package in (*self._packages, "__main__") or not file or not _is_installed(file)

    def _first_visit(self, value: Any) -> bool:
        first = id(value) not in self._visited
        self._visited[id(value)] = value
        return first

    def _describe(self, value: Any) -> Any:
        """A value as nested plain values. Code that is met on the way is inspected too."""
        if isinstance(value, str | os.PathLike):
            self._add_file(os.fspath(value), Path())
            return os.fspath(value)
        if value is None or isinstance(value, int | float | complex | bytes | range | enum.Enum | np.generic):
            return value
        if id(value) in self._enclosing or len(self._enclosing) > _DEEPEST:
            return "..."
        self._enclosing.append(id(value))
        description = self._describe_object(value)
        self._enclosing.pop()
        return description

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            if self._follows(_module_of(value)) and self._first_visit(value):
                # Each definition is described from the top, so that it is the same however it was reached.
                enclosing, self._enclosing = self._enclosing, []
                self._add_class(value) if isinstance(value, type) else self._add_function(value)
                self._enclosing = enclosing
            return [value.__name__, self._describe(inspect.getattr_static(value, "__wrapped__", None))]
        if isinstance(value, Mapping) and value is not os.environ:
            return [(self._describe(key), self._describe(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe(item)) for item in value)
        if isinstance(value, functools.partial):
            return self._describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self._describe([value.__func__, value.__self__])
        if isinstance(value, property):
            return self._describe([value.fget, value.fset])
        if isinstance(value, functools.cached_property):
            return self._describe(value.func)
        if hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError):
                array = np.asarray(value)
                return self._describe(array.tolist()) if array.dtype == object else digest(array)
        if callable(value) or isinstance(value, classmethod):
            # A jitted or cached function, or a static or class method, keeps the plain function here.
            with contextlib.suppress(AttributeError):
                return self._describe(value.__wrapped__)
        holds_options = dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | argparse.Namespace)
        if holds_options or self._follows(_module_of(value)):
            return self._describe([type(value), getattr(value, "__dict__", None)])
        # A library's own objects, such as loggers and random generators, hold state that differs between processes.
        return getattr(value, "__name__", type(value).__name__)

    def _add_class(self, cls: type) -> None:
        members = {name: member for name, member in vars(cls).items() if _is_written_by_hand(name, member)}
        self.code.add(digest(cls.__name__, self._describe(cls.__bases__), sorted(members)))
        for name, member in members.items():
            self.add_data(f"{cls.__name__}.{name}", member)

    def _add_function(self, function: FunctionType) -> None:
        code = _read(function.__code__)
        self.code.add(digest(function.__qualname__, code.digest))
        self.add_data(f"the defaults of {function.__qualname__}", [function.__defaults__, function.__kwdefaults__])
        named = {name: function.__globals__[name] for name in code.globals if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                named[name] = cell.cell_contents
        modules = [value for value in named.values() if isinstance(value, ModuleType)]
        modules += [sys.modules[name] for name in code.imports if name in sys.modules]
        for name, value in named.items():
            self.add_data(name, value)
        for module in modules:
            self._add_attributes(module, code.names, frozenset())
        for text in code.strings:
            self._add_file(text, Path())
            self._add_file(text, Path(function.__code__.co_filename).parent)

    def _add_attributes(self, module: ModuleType, names: frozenset[str], parents: frozenset[str]) -> None:
        """Add those attributes of a module that a function may read, as in ``config.REWARD``."""
        if module.__name__ in parents or not self._follows(module.__name__):
            return
        for name in sorted(names & vars(module).keys()):
            value = vars(module)[name]
            if isinstance(value, ModuleType):
                self._add_attributes(value, names, parents | {module.__name__})
            else:
                self.add_data(name, value)

    def _add_file(self, text: str, folder: Path) -> None:
        """Add a file's content, if the text names one that holds data."""
        with contextlib.suppress(OSError, ValueError):
            if (folder / text).is_file() and not text.endswith(".py") and not text.startswith(("/proc/", "/sys/")):
                self.data.setdefault(f"the file {text}", set()).add(file_digest(folder / text))


class _Code(NamedTuple):
    digest: str
    names: frozenset[str]
    globals: frozenset[str]
    imports: frozenset[str]
    strings: frozenset[str]


@functools.lru_cache(4096)
def _read(code: CodeType) -> _Code:
    """The instructions of a function and of those inside it, with all that they name."""
    names, global_names, imports, strings = set(code.co_names), set[str](), set[str](), set[str]()
    instructions: list[Any] = []
    for instruction in dis.get_instructions(code):
        operation, operand = instruction.opname, instruction.argval
        if isinstance(operand, CodeType):
            inner = _read(operand)
            operand = inner.digest
            names |= inner.names
            global_names |= inner.globals
            imports |= inner.imports
            strings |= inner.strings
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME") and not operand.startswith("__"):
            global_names.add(operand)
        elif operation == "IMPORT_NAME":
            imports.add(operand)
        elif operation == "LOAD_CONST" and isinstance(operand, str):
            strings.add(operand)
        elif isinstance(operand, frozenset):
            operand = sorted(map(repr, operand))
        if operation == "STORE_NAME" and operand in _ANNOTATING:
            instructions.pop()
        elif operation not in ("NOP", "EXTENDED_ARG"):
            instructions.append((operation, operand))
    return _Code(digest(instructions), *map(frozenset, (names, global_names, imports, strings)))


def _is_written_by_hand(name: str, member: Any) -> bool:
    """Python, ``abc`` and ``dataclasses`` add members of their own to a class, which differ between processes."""
    if name.startswith("__"):
        return isinstance(member, FunctionType) and member.__qualname__.endswith(name)
    return name != "_abc_impl"


def _module_of(thing: Any) -> str:
    if isinstance(thing, functools.partial):
        return _module_of(thing.func)
    owner = thing if isinstance(thing, type | FunctionType) else type(thing)
    return owner.__module__ or ""


def _package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def _is_installed(file: str) -> bool:
    in_site_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return in_site_packages or file.startswith(sysconfig.get_path("stdlib"))
