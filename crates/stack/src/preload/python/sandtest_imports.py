"""Watches a program import its libraries.

Only the outermost imports of libraries count: those that the project's code makes, or a library's function, but not
those that a library makes while it is itself being imported.
"""

from __future__ import annotations

import _frozen_importlib as bootstrap
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType

    #: The variables that differ from the first ones, `sys.path`, `sys.argv` and the working directory.
    Context = tuple[dict[str, str | None], list[str], list[str], str]

__all__ = ["bootstrap"]

FOLDER = os.path.dirname(__file__)
RECORDING = f"{FOLDER}/recording"
FIRST_VARIABLES = dict(os.environ)
MAIN_THREAD = _thread.get_ident()


def read_folders(name: str) -> tuple[str, ...]:
    with open(f"{FOLDER}/{name}", "rb") as file:
        return tuple(os.fsdecode(folder) + "/" for folder in file.read().split(b"\0") if folder)


#: The folders that show the host's files, and the parts of them that set-up's layers cover.
PROJECT, LAYERS = read_folders("project"), read_folders("layers")


def is_in_project(path: str) -> bool:
    """Whether an edit can change what is at `path`, if no link leads there."""
    path = os.path.abspath(path) + "/"
    return path.startswith(PROJECT) and not path.startswith(LAYERS)


def leads_to_project(path: str) -> bool:
    return is_in_project(path) or is_in_project(os.path.realpath(path))


def is_projects(spec: ModuleSpec) -> bool:
    file = [spec.origin] if spec.origin and spec.has_location else []
    return any(map(leads_to_project, file or spec.submodule_search_locations or []))


def current_context() -> Context:
    """What an import depends on besides the library's files."""
    now = dict(os.environ)
    changed = {name: now.get(name) for name in {*now, *FIRST_VARIABLES} if now.get(name) != FIRST_VARIABLES.get(name)}
    # Python skips an entry that is not a string.
    path = [str(entry) for entry in sys.path if isinstance(entry, str)]
    return changed, path, list(map(str, sys.argv)), os.getcwd()


def set_context(context: Context) -> None:
    changed, sys.path[:], sys.argv[:], folder = context
    for name in {*current_context()[0], *changed}:
        value = changed.get(name, FIRST_VARIABLES.get(name))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.chdir(folder)


def find_with_others(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    others = [finder for finder in sys.meta_path if not isinstance(finder, Watcher) and hasattr(finder, "find_spec")]
    return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


class Watcher:
    """A finder for `sys.meta_path` that tells outermost imports from the rest."""

    #: The frame of the latest outermost import. That import is under way while this is on the stack.
    outermost: FrameType | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None) -> ModuleSpec | None:
        caller = sys._getframe(1).f_back
        # `importlib.util.find_spec` asks the finders too, and imports nothing.
        if caller is None or caller.f_code.co_name != "_find_and_load_unlocked":
            return None
        frame: FrameType | None = caller
        while frame is not None and frame is not self.outermost:
            frame = frame.f_back
        if frame is not None:
            return self.nested_import(name)
        if any(map(is_in_project, path or [])):
            return None
        spec = find_with_others(name, path)
        if spec is None or is_projects(spec):
            return spec
        self.outermost = caller
        return self.outermost_import(name) or spec

    def outermost_import(self, name: str) -> ModuleSpec | None:
        raise NotImplementedError

    def nested_import(self, name: str) -> ModuleSpec | None:
        return None

    def uninstall(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self.outermost = None


class Recorder(Watcher):
    """Keeps a file for each process in `recording/`: a line with its command, and then one for each import."""

    def __init__(self, command: str) -> None:
        self.lines = [command + "\n"]
        self.first_process = os.getpid()
        self.process_with_file = 0

    def outermost_import(self, name: str) -> None:
        # The order of several threads' imports differs from one start to the next.
        if _thread.get_ident() != MAIN_THREAD:
            return self.uninstall()
        process = os.getpid()
        self.lines.append(ascii((name, current_context(), process != self.first_process)) + "\n")
        has_file, self.process_with_file = process == self.process_with_file, process
        try:
            with open(f"{RECORDING}/{process}", "ab" if has_file else "wb") as file:
                file.write("".join(self.lines[-1:] if has_file else self.lines).encode())
        except FileNotFoundError:
            # sandtest removes the folder once the service is ready.
            self.uninstall()
