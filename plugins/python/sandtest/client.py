"""What a test can ask of its stack."""

from __future__ import annotations

from sandtest.connection import Json, Session


class Sandtest:
    """Stubs and steps have the keys that they have in a test file."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def stub(self, stub: Json | None = None, /, **keys: object) -> None:
        """Adds a stub for the rest of the test: `stub(name="pay", request="POST https://…", respond={…})`."""
        self._session.post("stubs", stubs=[{**(stub or {}), **keys}])

    def step(self, step: Json | None = None, /, **keys: object) -> Json:
        """Runs a step, and fails the test unless it passes. Returns what it `observed` and `captured`."""
        __tracebackhide__ = True
        result = self._session.post("steps", step={**(step or {}), **keys})
        if not result["passed"]:
            raise AssertionError(result["report"])
        return result

    def calls(self, stub: str | None = None) -> list[Json]:
        """The app's outbound calls in this test so far. A `calls` step also waits for them."""
        return [call for call in self._session.get("calls")["calls"] if stub in (None, call["stub"])]

    def mail(self) -> list[Json]:
        """The mail that the app has sent in this test so far. A `mail` step also waits for it."""
        return list(self._session.get("mail")["messages"])

    def trace(self) -> Json:
        """The log lines, SQL, changed rows and calls of this test so far."""
        return dict(self._session.get("trace")["trace"])

    def reset(self) -> None:
        """Undoes what this test has done so far, and removes its stubs."""
        self._session.post("reset")
