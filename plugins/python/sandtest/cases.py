"""Tells sandtest where each case starts and ends, and which fixtures several cases share."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from sandtest.connection import Json, Session, StackError

if TYPE_CHECKING:
    from pluggy import Result


class Cases:
    def __init__(self, session: Session) -> None:
        self._session = session
        # It stays `None` in xdist's controller, which only passes on the workers' reports.
        self._item: pytest.Item | None = None
        self._has_started = False
        self._is_last = False
        self._reports: list[pytest.TestReport] = []
        # The results of the checks that the next report is to show.
        self._checks: list[Json] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        chosen = set(self._post("cases/select", names=[item.nodeid for item in items])["names"])
        if others := [item for item in items if item.nodeid not in chosen]:
            config.hook.pytest_deselected(items=others)
            items[:] = [item for item in items if item.nodeid in chosen]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item, self._has_started = item, False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, None, None]:
        if fixturedef.scope == "function":
            self._start()
            yield
            return
        # pytest sets shared fixtures up first, unless another fixture asks for one as it runs.
        within_case = self._has_started
        has_left_case = self._post("setup", within_case=within_case)["started"] and within_case
        self._has_started &= not has_left_case
        yield
        self._check(failed=False)
        # The finalizer that is added last runs first.
        fixturedef.addfinalizer(self._before_shared_teardown)
        if has_left_case:
            self._start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        self._is_last = nextitem is None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Result[pytest.TestReport], None]:
        report = (yield).get_result()
        if report.when != "setup" or report.failed:
            self._check(report.failed)
        # pytest also shows the errors of a whole session with the teardown of its last test.
        if report.when == "teardown" and self._is_last:
            self._checks.append(self._post("check"))
        checks, self._checks = self._checks, []
        _add_to_report(report, checks)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._item is None:
            return
        self._reports.append(report)
        if report.when == "teardown":
            reports, self._reports = self._reports, []
            # A case that was not to run has no result.
            if self._has_started or not self._item.session.shouldstop:
                with _ending_the_run_on_failure():
                    self._session.notify("cases/end", name=self._item.nodeid, **_result(reports))

    def _start(self) -> None:
        if self._item is None or self._has_started:
            return
        if not self._post("cases/start", name=self._item.nodeid)["run"]:
            self._item.session.shouldstop = "sandtest stops after the first failure"
            pytest.skip(self._item.session.shouldstop)
        self._has_started = True

    def _check(self, failed: bool) -> None:
        self._checks.append(self._post("cases/check", failed=failed))

    def _before_shared_teardown(self) -> None:
        self._post("setup")

    def _post(self, path: str, **body: object) -> Json:
        with _ending_the_run_on_failure():
            return self._session.post(path, **body)


@contextmanager
def _ending_the_run_on_failure() -> Iterator[None]:
    try:
        yield
    except StackError as error:
        pytest.exit(f"sandtest: {error}", pytest.ExitCode.INTERNAL_ERROR)


def _add_to_report(report: pytest.TestReport, checks: list[Json]) -> None:
    if problems := "\n".join(problem for check in checks for problem in check["problems"]):
        if report.failed:
            report.sections.append(("sandtest", problems))
        else:
            report.outcome, report.longrepr = "failed", problems
            vars(report).pop("wasxfail", None)
    if traces := [check["report"] for check in checks if check.get("report")]:
        report.sections.append(("sandtest trace", traces[-1].strip()))


def _result(reports: list[pytest.TestReport]) -> Json:
    if failed := [report for report in reports if report.failed]:
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        output = [text for title, text in reports[-1].sections if title.startswith("Captured")]
        details = "\n\n".join([report.longreprtext for report in failed] + output)
        return {"outcome": "failed", "message": crash.message if crash else details, "details": details}
    for report in reports:
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            return {"outcome": "skipped", "message": reason.removeprefix("Skipped: ")}
    return {"outcome": "passed"}
