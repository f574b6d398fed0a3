"""One outermost import, made ahead of time and kept out of sight until the program asks for it."""

from __future__ import annotations

import _thread
import os
import sys

from sandtest_imports import Watcher, current_context, is_in_project, is_projects, set_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from sandtest_imports import Context

ABSENT = object()
real_stat = os.stat


def file_type(path: str) -> int | None:
    try:
        return real_stat(path).st_mode >> 12
    except (OSError, ValueError):
        return None


def contents(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def loggers() -> dict[str, Any]:
    root = getattr(sys.modules.get("logging"), "root", None)
    known = root.manager.loggerDict.items() if root else []
    return {name: logger for name, logger in known if hasattr(logger, "disabled")}


def root_handlers() -> list[object]:
    return list(getattr(getattr(sys.modules.get("logging"), "root", None), "handlers", []))


class Library:
    """The modules that one import loaded, and what it saw of the project."""

    def __init__(self, name: str, context: Context, follows_fork: bool) -> None:
        self.name, self.follows_fork = name, follows_fork
        self.context = self.context_after = context
        self.modules: dict[str, ModuleType] = {}
        #: Whether it raised `ImportError`, as an optional library does. The program then repeats it.
        self.has_failed = False
        self.output = b""
        #: Why it cannot be imported ahead of time.
        self.obstacle = ""
        #: The top-level names that it looked for, and the project's files that could answer to them.
        self.looked_up: set[str] = set()
        self.rivals: set[tuple[str, int | None]] = set()
        self.files_read: dict[str, bytes | None] = {}
        self.files_probed: dict[str, int | None] = {}
        #: Importing `a.b` sets `b` on `a`. These are the values of such names in packages that were loaded earlier.
        self.attributes: dict[str, object] = {}
        self.new_loggers: list[tuple[Any, bool]] = []
        #: The top-level packages of its modules, and the names in their code.
        self.mentions: set[str] = set()

    def load(self, observer: Observer) -> None:
        set_context(self.context)
        if self.name in sys.modules:
            self.obstacle = "has been imported already by then"
            return
        modules, known_loggers, handlers, threads = set(sys.modules), loggers(), root_handlers(), thread_count()
        observer.library = self
        try:
            __import__(self.name)
        except ImportError:
            self.has_failed = True
        except BaseException as error:
            self.obstacle = f"raises {type(error).__name__} unless the app's code has run"
        observer.library = None
        self.context_after = current_context()
        self.modules = {name: module for name, module in sys.modules.copy().items() if name not in modules}
        self.attributes = {
            name: value
            for name, value in self.attributes.items()
            if name in self.modules and name.rpartition(".")[0] in modules
        }
        self.mentions.update(name.partition(".")[0] for name in self.modules)
        self.rivals = self.find_rivals({})
        self.new_loggers = [
            (logger, logger.disabled) for name, logger in loggers().items() if name not in known_loggers
        ]
        if name := first_of_project(self.modules):
            self.obstacle = f"imports the project's `{name}`"
        if _thread._count() or (self.follows_fork and thread_count() > threads and threads_after_fork() > threads):
            self.obstacle = "starts a thread"
        elif root_handlers() != handlers:
            self.obstacle = "configures the root logger"

    def find_rivals(self, listings: dict[str, list[str]]) -> set[tuple[str, int | None]]:
        rivals = set()
        for folder in filter(is_in_project, map(os.path.abspath, self.context[1])):
            if folder not in listings:
                listings[folder] = os.listdir(folder) if os.path.isdir(folder) else []
            for name in listings[folder]:
                if name.partition(".")[0] in self.looked_up:
                    rivals.add((name, file_type(f"{folder}/{name}/__init__.py")))
        return rivals

    def difference(self, listings: dict[str, list[str]]) -> str:
        """Why a real import might now give something else, if it might."""
        if current_context() != self.context:
            return "is imported with other variables, arguments or paths"
        if any(name in sys.modules for name in self.modules):
            return "needs a module that the app has put in `sys.modules`"
        if self.find_rivals(listings) != self.rivals:
            return "looks for a module that the project has gained or lost"
        changed = [path for path, seen in self.files_read.items() if contents(path) != seen]
        changed += [path for path, seen in self.files_probed.items() if file_type(path) != seen]
        return f"reads {changed[0]}, which has changed" if changed else ""

    def compiled_packages(self) -> set[str]:
        """The top-level packages in which it loaded compiled code, apart from Python's own."""
        origins = ((name, spec.origin or "") for name, spec in specs(self.modules))
        return {
            name.partition(".")[0] for name, file in origins if file.endswith(".so") and "/lib-dynload/" not in file
        }

    def hide(self) -> None:
        self.swap_attributes()
        for name in self.modules:
            sys.modules.pop(name, None)

    def reveal(self) -> None:
        for name, module in self.modules.items():
            sys.modules.setdefault(name, module)
        self.swap_attributes()
        # `logging.config` disables the loggers that exist, and these did not yet.
        for logger, was_disabled in self.new_loggers:
            logger.disabled = was_disabled

    def swap_attributes(self) -> None:
        for name, value in self.attributes.items():
            package, attribute = namespace_of(name)
            self.attributes[name] = package.pop(attribute, ABSENT)
            if value is not ABSENT:
                package[attribute] = value


def first_of_project(modules: dict[str, ModuleType]) -> str | None:
    return next((name for name, spec in specs(modules) if is_projects(spec)), None)


def specs(modules: dict[str, ModuleType]) -> Iterator[tuple[str, ModuleSpec]]:
    for name, module in modules.items():
        # Reading an attribute would make a lazy module load.
        if issubclass(type(module), type(sys)) and (
            spec := object.__getattribute__(module, "__dict__").get("__spec__")
        ):
            yield name, spec


def namespace_of(name: str) -> tuple[dict[str, object], str]:
    """The variables of the package that the module `name` is in, and its name there."""
    package, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(package), "__dict__", {}), attribute


def threads_after_fork() -> int:
    """OpenBLAS, for one, ends its threads before a fork and starts them again when it needs them."""
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return thread_count()


class Observer(Watcher):
    """Notes what the library that is being imported looks for. It stands in for `os.stat`, which is not audited."""

    library: Library | None = None

    def __init__(self) -> None:
        #: For each file that has been run, the names in its top-level code, up to their first dot.
        self.names_in: dict[str, set[str]] = {}

    def uses(self) -> dict[str, set[str]]:
        """The same for each top-level package."""
        uses: dict[str, set[str]] = {}
        for name, spec in specs(sys.modules.copy()):
            uses.setdefault(name.partition(".")[0], set()).update(self.names_in.get(spec.origin or "", ()))
        return uses

    def __enter__(self) -> Observer:
        sys.meta_path.insert(0, self)
        sys.addaudithook(self.audit)
        os.stat = self
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(self)
        return self

    def __exit__(self, *_error: object) -> None:
        self.uninstall()
        os.stat = real_stat

    def find_spec(self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None) -> None:
        if self.library and path is None:
            self.library.looked_up.add(name)
        elif self.library:
            package, attribute = namespace_of(name)
            self.library.attributes.setdefault(name, package.get(attribute, ABSENT))

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if self.library and (file := project_file(path)):
            self.library.files_probed[file] = file_type(file)
        return real_stat(path, **options)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        library = self.library
        if library is None:
            return
        if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
            library.obstacle = "uses the network"
        elif event == "exec":
            names = {name.partition(".")[0] for name in getattr(arguments[0], "co_names", ())}
            self.names_in[getattr(arguments[0], "co_filename", "")] = names
            library.mentions |= names
        elif event == "open" and (file := project_file(arguments[0])) and file not in library.files_read:
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                library.obstacle = f"writes to {file}"
            # The entry is made first, since reading the file is audited too.
            library.files_read[file] = None
            library.files_read[file] = contents(file)


def project_file(path: Any) -> str | None:
    file = None if isinstance(path, int) else os.path.abspath(os.fsdecode(path))
    return file if file and is_in_project(file) else None
