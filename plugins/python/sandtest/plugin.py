"""The pytest plug-in's entry point. It does nothing in a project that has no `sandtest.toml`."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from sandtest.cases import Cases
from sandtest.children import proxied
from sandtest.client import Sandtest
from sandtest.connection import SandtestError, Session
from sandtest.outbound import Outbound
from sandtest.server import Server

_CLIENT = pytest.StashKey[Sandtest]()


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Sets the stack's variables before any `conftest.py` or settings module reads them."""
    options = early_config.known_args_namespace
    if options.help or options.version:
        return
    try:
        if "SANDTEST_URL" not in os.environ and not _start_server(early_config):
            return
        session = Session(os.environ["SANDTEST_URL"], os.environ["SANDTEST_TOKEN"])
    except SandtestError as error:
        raise pytest.UsageError(f"sandtest: {error}") from None
    early_config.add_cleanup(session.close)
    os.environ.update(session.variables)
    if session.certificate:
        patch = pytest.MonkeyPatch()
        early_config.add_cleanup(patch.undo)
        Outbound(session, session.certificate).install(patch)
    if session.certificate and session.proxy:
        cleanup = ExitStack()
        early_config.add_cleanup(cleanup.close)
        cleanup.enter_context(proxied(session.proxy, session.certificate))
    early_config.stash[_CLIENT] = Sandtest(session)
    early_config.pluginmanager.register(Cases(session), "sandtest-cases")


@pytest.fixture(scope="session")
def sandtest(pytestconfig: pytest.Config) -> Sandtest:
    """Sets stubs, reads calls and mail, and runs steps on the test's stack."""
    if _CLIENT not in pytestconfig.stash:
        pytest.fail("the `sandtest` fixture needs a sandtest.toml, and does not work under `sandtest exec`", False)
    return pytestconfig.stash[_CLIENT]


def _start_server(config: pytest.Config) -> bool:
    starts = (config.invocation_params.dir, config.rootpath)
    project = next((start for start in starts if _is_in_project(start)), None)
    # A command in a long-lived stack has that stack already.
    if project is None or os.environ.get("STUB_URL", "").endswith(".sandtest.internal"):
        return False
    server = Server(project)
    config.add_cleanup(server.close)
    # xdist's workers inherit these, and open sessions of their own.
    os.environ.update(SANDTEST_URL=server.url, SANDTEST_TOKEN=server.token)
    config.add_cleanup(_forget_server)
    return True


def _is_in_project(start: Path) -> bool:
    return any((folder / "sandtest.toml").is_file() for folder in (start, *start.parents))


def _forget_server() -> None:
    """A later `pytest.main` in this process must start a server of its own."""
    os.environ.pop("SANDTEST_URL", None)
