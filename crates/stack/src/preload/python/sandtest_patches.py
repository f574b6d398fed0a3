"""Notices what the app has changed in the libraries that it has imported so far.

A library that is imported later would have seen such a change, and a preloaded one has not.
"""

from __future__ import annotations

import _thread
import sys
from operator import is_

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from types import FrameType
    from typing import Any

ABSENT = object()
CONTAINERS = (dict, list, set)
HEAP_TYPE = 1 << 9
#: `ast.PyCF_ONLY_AST`. The app must not find `ast` imported.
ONLY_AST = 1 << 10
#: `Context` covers the first few. The others are the importer's own, or those of the process that runs the program.
NOT_COMPARED: tuple[str, ...] = ("sys.", "os.environ", "posix.environ", "warnings.filters")
#: The standard library fills these by itself, when it first needs them.
NOT_COMPARED += ("linecache.cache", "tempfile.tempdir", "mimetypes.", "copyreg.dispatch_table")


def variables_of(module: object) -> dict[str, Any]:
    """Reading an attribute would make a lazy module load."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}


def items_of(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def are_same(now: Iterable[object], length: int, before: list[object]) -> bool:
    return length == len(before) and all(map(is_, now, before))


class Namespace:
    """A module or a class, as it was once every library had been imported."""

    def __init__(self, name: str, variables: Mapping[str, Any], is_lazy: bool = False) -> None:
        self.name, self.variables, self.is_lazy = name, variables, is_lazy
        self.copy()

    def copy(self) -> None:
        self.before = dict(self.variables)
        self.values = list(self.before.values())
        public = ((name, value) for name, value in self.before.items() if self.is_public(name))
        self.containers = [(name, it, items_of(it)) for name, it in public if type(it) in CONTAINERS]

    def is_public(self, name: object) -> bool:
        path = f"{self.name}.{name}"
        return "._" not in f".{path}" and not path.startswith(NOT_COMPARED)

    def change(self) -> str:
        """The name of something that has been replaced, removed, added or filled."""
        for name, container, before in self.containers:
            now = items_of(container)
            if not are_same(now, len(now), before):
                return name
        if are_same(self.variables.values(), len(self.variables), self.values):
            return ""
        changed = next(filter(self.has_changed, {**self.before, **self.variables}), "")
        if not changed:
            self.copy()
        return changed

    def has_changed(self, name: str) -> bool:
        before, now = self.before.get(name, ABSENT), self.variables.get(name, ABSENT)
        # A package has only the modules that are not hidden, and a lazy one adds what it is asked for.
        is_import = all(it is ABSENT or issubclass(type(it), type(sys)) for it in (before, now))
        if before is now or is_import or (before is ABSENT and self.is_lazy):
            return False
        # Libraries keep their caches and counters under private names.
        return self.is_public(name) or (callable(before) and not f"{self.name}.{name}".startswith(NOT_COMPARED))


class Patches:
    """Create it once every library has been imported, and before any is hidden."""

    def __init__(self, uses: dict[str, set[str]]) -> None:
        #: For each top-level package, the names in the code of its modules. Its imports are among them.
        self.uses = uses
        self.packages: dict[str, dict[str, list[Namespace]]] = {}
        self.filters = self.warning_filters()
        #: The modules that are known to have no patch. Comparing one copies its pages in a restored process.
        self.intact: set[str] = set()
        self.last_import: tuple[FrameType | None, int] = (None, 0)
        for name, module in sys.modules.copy().items():
            if not name.startswith(("__main__", "sandtest_", "sitecustomize")):
                self.packages.setdefault(name.partition(".")[0], {})[name] = self.namespaces(name, module)

    @staticmethod
    def namespaces(name: str, module: object) -> list[Namespace]:
        variables = variables_of(module)
        classes = (it for it in variables.values() if issubclass(type(it), type) and it.__flags__ & HEAP_TYPE)
        own = (Namespace(f"{name}.{it.__name__}", vars(it)) for it in classes if vars(it).get("__module__") == name)
        return [Namespace(name, variables, is_lazy="__getattr__" in variables or type(module) is not type(sys)), *own]

    @staticmethod
    def warning_filters() -> list[tuple[Any, ...]]:
        return list(variables_of(sys.modules.get("warnings")).get("filters", []))

    def reachable_from(self, names: set[str]) -> list[tuple[str, list[Namespace]]]:
        """The modules of the packages in `names`, and of those that these use."""
        found, waiting = set(), [*names, "builtins"]
        while waiting:
            package = waiting.pop()
            if package in self.packages and package not in found:
                found.add(package)
                waiting.extend(self.uses.get(package, ()))
        return [module for package in found for module in self.packages[package].items()]

    def begin_import(self, frame: FrameType) -> None:
        """Forgets which modules are intact, unless the app has only imported libraries since the last call."""
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        last_frame, last_line = self.last_import
        # A function's frame would keep its variables alive.
        self.last_import = (frame if frame.f_code.co_name == "<module>" else None, frame.f_lineno)
        if frame is not last_frame or _thread._count() or not self.only_imports_since(last_line, frame):
            self.intact.clear()

    def only_imports_since(self, first_line: int, frame: FrameType) -> bool:
        """Lines that are indented do not compile, so these are not in a loop or a `try`."""
        try:
            with open(frame.f_code.co_filename, "rb") as file:
                *earlier, current = file.read().splitlines()[first_line - 1 : frame.f_lineno]
            tree: Any = compile(b"\n".join(earlier), "", "exec", ONLY_AST)
        except (OSError, SyntaxError, ValueError):
            return False
        is_one_import = current.startswith(b"from ") or (current.startswith(b"import ") and b"," not in current)
        is_whole_line = b";" not in current and b"\\" not in current
        return is_one_import and is_whole_line and all(map(self.imports_libraries, tree.body))

    def imports_libraries(self, statement: Any) -> bool:
        kind = type(statement).__name__
        if kind == "ImportFrom" and statement.level == 0:
            return statement.module.partition(".")[0] in self.packages
        return kind == "Import" and all(it.name.partition(".")[0] in self.packages for it in statement.names)

    def find(self, modules: list[tuple[str, list[Namespace]]], has_printed: bool) -> str:
        """What the app has changed in `modules`, for a library that uses them."""
        new_filters = (it for it in self.warning_filters() if it not in self.filters)
        if any(has_printed or action == "error" for action, *_ in new_filters):
            return "warnings.filters"
        for name, namespaces in modules:
            for namespace in namespaces if name in sys.modules and name not in self.intact else ():
                if changed := namespace.change():
                    return f"{namespace.name}.{changed}"
            self.intact.add(name)
        return ""
