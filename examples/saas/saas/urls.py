"""Tenants choose their webhook URLs, so the app checks that a URL does not lead into its own network."""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_public(url: str) -> bool:
    """A URL is public if it uses HTTPS and all of its host's addresses are global."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        return False
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 443)
    except OSError:
        return False
    return all(ip_address(address[0]).is_global for *_, address in found)
