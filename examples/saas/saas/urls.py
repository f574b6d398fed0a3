"""Tenants choose their webhook URLs, so the app checks that a URL does not lead into its own network."""

import socket
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

# The networks are listed because `is_global` also rejects 198.18.0.0/15, where sandtest puts every outside host.
# Add that range if your own network uses it.
INTERNAL_NETWORKS = [
    ip_network("10.0.0.0/8"),  # RFC 1918
    ip_network("172.16.0.0/12"),  # RFC 1918
    ip_network("192.168.0.0/16"),  # RFC 1918
    ip_network("100.64.0.0/10"),  # carrier-grade NAT
    ip_network("fc00::/7"),  # unique local addresses
]


def is_internal(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and ip.ipv4_mapped:
        ip = ip.ipv4_mapped
    if ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_reserved:
        return True
    return any(ip in network for network in INTERNAL_NETWORKS)


def is_public(url: str) -> bool:
    """A URL is public if it uses HTTPS and none of its host's addresses is internal."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        return False
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port or 443)
    except OSError:
        return False
    return not any(is_internal(str(address[0])) for *_, address in found)
