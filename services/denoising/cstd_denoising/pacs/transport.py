"""The HTTP clients that carry images: to the PACS, to Orthanc and to the service."""

from collections.abc import Mapping

import httpx

from cstd_shared.errors import InvalidInput
from cstd_shared.settings import Environment, is_loopback


def http_client(
    url: httpx.URL, headers: Mapping[str, str], timeout: httpx.Timeout, limits: httpx.Limits
) -> httpx.Client:
    """Given a transport, httpx ignores HTTP_PROXY and its like, and still reads SSL_CERT_FILE."""
    setting = None if is_loopback(url.host) else Environment().proxy
    proxy = address(setting.get_secret_value(), "CSTD_PROXY") if setting else None
    transport = httpx.HTTPTransport(limits=limits, proxy=proxy)
    return httpx.Client(base_url=url, headers=headers, timeout=timeout, transport=transport)


def address(text: str, name: str) -> httpx.URL:
    """The error never quotes `text`, which can hold a password."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    # After a / ? or # in a password, the user's name would be taken for the host.
    if url.scheme not in ("http", "https") or not url.host or "@" in _without_user(url):
        detail = (
            f"{name} must be like http://host:port or https://user:password@host/path, "
            "with any / ? # or @ in the password percent-encoded."
        )
        raise InvalidInput("bad_address", detail)
    return url


def _without_user(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b""))
