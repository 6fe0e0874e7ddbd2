"""The digest of source text by which format 1 knew a user's code. It must keep giving the same digests."""

import hashlib
import inspect
import re
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from auxtasks.composition import lasting_repr
from auxtasks.registry import SOURCE

_NOT_USERS = ("auxtasks", "auxtasks_plugins", "auxtasks_hosts", "auxtasks_benchmarks", "flax", *sys.stdlib_module_names)


def source_digest(thing: object) -> str | None:
    """A digest of the source behind a user's object or function. Built-in ones have none.

    It covers the defining module, and whatever that imports from its own package or from outside site-packages.
    """
    is_code = inspect.isroutine(thing) or inspect.isclass(thing)
    definitions: Any = [thing] if is_code else type(thing).__mro__
    sources: dict[str, bytes] = {}
    for definition in definitions:
        module = sys.modules.get(definition.__module__)
        if _root(definition.__module__) in _NOT_USERS:
            continue
        if module is None or definition.__module__ == "__main__":
            # A script also holds the calls that start the run, and editing those changes no task.
            _gather_from_script(definition, sources)
        else:
            _gather(module, sources)
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:16] if sources else None


def _root(module: str) -> str:
    return module.partition(".")[0]


def _gather(module: ModuleType, sources: dict[str, bytes]) -> None:
    if module.__name__ in sources:
        return
    file = getattr(module, "__file__", None)
    on_disk = Path(file).read_bytes() if file and Path(file).is_file() else module.__name__.encode()
    sources[module.__name__] = vars(module).get(SOURCE, on_disk)
    # By name, since a constant that was imported keeps no trace of where it came from.
    words = set(re.findall(r"\w+", sources[module.__name__].decode(errors="replace")))
    for name, other in sorted(sys.modules.items()):
        if name.rpartition(".")[2] in words and (_root(name) == _root(module.__name__) or _is_own(name, other)):
            _gather(other, sources)


def _gather_from_script(definition: Any, sources: dict[str, bytes]) -> None:
    if definition.__qualname__ in sources:
        return
    try:
        source = inspect.getsource(definition)
    except OSError, TypeError:
        # A notebook's class has no file, but its methods do.
        methods = [each for each in vars(definition).values() if inspect.isfunction(each)] or [definition]
        source = "".join(
            lasting_repr((x.__code__.co_code, x.__code__.co_consts)) for x in methods if hasattr(x, "__code__")
        )
    sources[definition.__qualname__] = source.encode()
    script = vars(sys.modules["__main__"])
    for word in sorted(set(re.findall(r"\w+", source)) & script.keys()):
        value = script[word]
        home = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")
        if word.isupper() and isinstance(value, int | float | str | tuple):
            sources[word] = lasting_repr(value).encode()
        elif inspect.isfunction(value) and value.__module__ == "__main__":
            _gather_from_script(value, sources)
        elif home and _is_own(home.__name__, home):
            _gather(home, sources)


def _is_own(name: str, module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    if not file or _root(name) in (*_NOT_USERS, "__main__"):
        return False
    return not (
        {"site-packages", "dist-packages"} & {*Path(file).parts} or file.startswith(sysconfig.get_path("stdlib"))
    )
