"""Imports the recorded libraries before the program runs, and gives each to the program when it asks.

The result is that of a normal start only if the program asks for the same libraries, in the same order and the same
context. So each import is checked, and noted in `progress`: its number, followed by the reason if it failed the check.
sandtest discards a stack in which an import failed the check or never came.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys

import sandtest_handover as handover
from sandtest_imports import FOLDER, MAIN_THREAD, Watcher, bootstrap, current_context, is_in_project, set_context
from sandtest_library import Library, Observer, first_of_project
from sandtest_patches import Patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

IMPORTS, PROGRESS = f"{FOLDER}/imports", f"{FOLDER}/progress"


def note(number: int, problem: str = "") -> None:
    with open(PROGRESS, "ab") as file:
        file.write(f"{number} {problem}\n".encode(errors="replace"))


def run() -> None:
    """Returns in a process that has the libraries, once the service has asked it to run the program."""
    with open(IMPORTS, "rb") as file:
        libraries = [Library(*eval(line)) for line in file]
    # A library may start Python too.
    os.remove(IMPORTS)
    if name := first_of_project(sys.modules.copy()):
        note(0, f"a `.pth` file imports the project's `{name}`")
        os._exit(1)
    parent = handover.fork()
    patches = Patches(load(libraries))
    generators = [sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules]
    for library in reversed(libraries):
        library.hide()
    for folder in list(filter(is_in_project, sys.path_importer_cache)):
        del sys.path_importer_cache[folder]
    revealer = Revealer(libraries, patches)
    # A collection would write to every object, and so copy every page of each restored process.
    gc.collect()
    gc.freeze()

    handover.wait_for_streams(parent)
    for generator in generators:
        generator.seed()
    revealer.install()


def load(libraries: list[Library]) -> dict[str, set[str]]:
    """Returns what each package uses."""
    context, stdout = current_context(), os.dup(1)
    with open(f"{FOLDER}/output", "ab") as writer, open(f"{FOLDER}/output", "rb") as output, Observer() as observer:
        for stream in (1, 2):
            os.dup2(writer.fileno(), stream)
        for number, library in enumerate(libraries):
            note(number)
            library.load(observer)
            if library.obstacle:
                note(number, f"`{library.name}` {library.obstacle}")
                os._exit(1)
            sys.stdout.flush()
            sys.stderr.flush()
            library.output = output.read()
    for stream in (1, 2):
        os.dup2(stdout, stream)
    os.close(stdout)
    os.remove(PROGRESS)
    set_context(context)
    return observer.uses()


class Revealer(Watcher):
    """The finder and loader of the hidden libraries."""

    def __init__(self, libraries: list[Library], patches: Patches) -> None:
        self.libraries, self.next, self.patches = libraries, 0, patches
        #: For each library, the modules in which it would have seen a patch.
        self.used = [patches.reachable_from(library.mentions) for library in libraries]
        #: The number of the library that has each hidden module.
        self.hidden = {name: number for number, library in enumerate(libraries) for name in library.modules}
        self.compiled = {name for library in libraries for name in library.compiled_packages()}
        self.has_forked = self.has_branched_off = False
        self.listings: dict[str, list[str]] = {}

    def install(self) -> None:
        os.register_at_fork(before=lambda: setattr(self, "has_forked", True))
        sys.meta_path.insert(0, self)

    def outermost_import(self, name: str) -> ModuleSpec | None:
        library = self.libraries[self.next]
        # The recording is of one process, such as a server's worker. Its master goes on in a way of its own.
        self.has_branched_off |= self.has_forked and name != library.name
        if self.has_branched_off:
            return self.import_anew(name)
        if name != library.name or _thread.get_ident() != MAIN_THREAD:
            return self.give_up(name, f"`{name}` is imported in another order")
        self.patches.begin_import(self.outermost or sys._getframe())
        if patched := self.patches.find(self.used[self.next], has_printed=bool(library.output)):
            return self.give_up(name, f"the app patches `{patched}` before it imports `{name}`")
        if difference := library.difference(self.listings):
            return self.give_up(name, f"`{name}` {difference}")
        note(self.next)
        self.reveal_next()
        if library.context_after != library.context:
            set_context(library.context_after)
        if not library.has_failed:
            os.write(2, library.output)
        return self.spec_of(name)

    def nested_import(self, name: str) -> ModuleSpec | None:
        if self.has_branched_off:
            return self.import_anew(name)
        if name in self.hidden:
            note(self.next - 1, f"`{self.libraries[self.next - 1].name}` fails unless the app's code has run")
        return None

    def import_anew(self, name: str) -> ModuleSpec | None:
        """Compiled code may refuse to be loaded twice."""
        if name in self.hidden and name.partition(".")[0] in self.compiled:
            return self.give_up(name, f"several of its processes import `{name}`", self.hidden[name])
        return None

    def give_up(self, name: str, problem: str, number: int | None = None) -> ModuleSpec | None:
        """Lets the program go on with every library, so that its start is not left to time out."""
        note(self.next if number is None else number, problem)
        while self.next < len(self.libraries):
            self.reveal_next()
        return self.spec_of(name)

    def reveal_next(self) -> None:
        library = self.libraries[self.next]
        library.reveal()
        for name in library.modules:
            self.hidden.pop(name, None)
        self.next += 1
        if self.next == len(self.libraries):
            self.uninstall()

    @staticmethod
    def spec_of(name: str) -> ModuleSpec | None:
        module = sys.modules.pop(name, None)
        return None if module is None else bootstrap.ModuleSpec(name, Loaded(module))  # type: ignore[arg-type]


class Loaded:
    """The loader of a module that exists. An import returns whatever its loader leaves in `sys.modules`."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def create_module(self, _spec: ModuleSpec) -> None:
        pass

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = self.module
