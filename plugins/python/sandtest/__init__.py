"""The client of sandtest's control API. The pytest plug-in gives it to a test as the fixture `sandtest`."""

from sandtest.client import Sandtest
from sandtest.connection import SandtestError

__all__ = ["Sandtest", "SandtestError"]
