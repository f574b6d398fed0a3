"""On the host, leads the calls of child processes and of native libraries through the stack's proxy."""

from __future__ import annotations

import os
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_EXCEPTIONS = ("no_proxy", "NO_PROXY")
_BUNDLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")


@contextmanager
def proxied(proxy: str, certificate: str) -> Iterator[None]:
    """The variables stay out of `os.environ`, since a proxy would change what this process's HTTP mocks see."""
    roots = ssl.get_default_verify_paths().cafile
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        bundle = Path(folder, "roots.pem")
        bundle.write_bytes(certificate.encode() + (Path(roots).read_bytes() if roots else b""))
        variables = {
            **dict.fromkeys(_PROXIES, proxy),
            **dict.fromkeys(_EXCEPTIONS, "localhost,127.0.0.1,::1"),
            **dict.fromkeys((*_BUNDLES, "NODE_EXTRA_CA_CERTS"), str(bundle)),
            "NODE_USE_ENV_PROXY": "1",
        }
        # An xdist worker has inherited those of its controller.
        for name in (*_PROXIES, *_EXCEPTIONS, "all_proxy", "ALL_PROXY"):
            patch.delenv(name, raising=False)
        _add_to_every_popen(patch, variables)
        for name, value in variables.items():
            os.putenv(name, value)
        try:
            yield
        finally:
            for name in variables:
                os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


def _add_to_every_popen(patch: pytest.MonkeyPatch, variables: dict[str, str]) -> None:
    original = subprocess.Popen.__init__

    @wraps(original)
    def start(process: subprocess.Popen[Any], *args: Any, **options: Any) -> None:
        if options.get("env") is not None:
            options["env"] = {**options["env"], **variables}
        original(process, *args, **options)

    patch.setattr(subprocess.Popen, "__init__", start)
