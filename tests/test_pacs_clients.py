"""What other PACSs than Orthanc answer, and which way the clients send images."""

import ssl
import subprocess
from base64 import b64decode
from contextlib import suppress

import pytest

from cstd.bridge.orthanc import Orthanc
from cstd.client import Client
from cstd_denoising.formats.limits import Limits
from cstd_denoising.pacs import transport
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_shared.errors import CstdError, InvalidInput, Unavailable
from scans import multipart
from servers import program, stand_in

CALLS = {
    "pacs": lambda url: Pacs(url, None, Limits()).series_of("1.2"),
    "orthanc": lambda url: Orthanc(url).changes(0),
    "service": lambda url: Client(url).model(),
}
UIDS = [f"1.2.{n}" for n in range(25)]
MORE = {"Warning": "299 pacs: There are additional results that can be requested"}


def pacs(server):
    return Pacs(server.url, None, Limits())


def listed(uids):
    return [{"0020000E": {"vr": "UI", "Value": [uid]}} for uid in uids]


def not_found(_):
    return 404, {}, b""


@pytest.mark.parametrize("warning", [MORE, {}])
def test_qido_is_paged_to_its_end_however_short_the_pages_are(warning):
    def answer(request):
        page = UIDS[int(request.query["offset"]) :][:10]
        return (200, warning, listed(page)) if page else (204, {}, b"")

    with stand_in(answer) as server:
        assert list(pacs(server).series_of("1.2")) == UIDS


def test_a_pacs_that_ignores_the_offset_is_believed_unless_it_has_more():
    with stand_in(lambda _: (200, {}, listed(UIDS))) as server:
        assert list(pacs(server).series_of("1.2")) == UIDS
    with stand_in(lambda _: (200, MORE, listed(UIDS))) as server, pytest.raises(Unavailable) as cut:
        pacs(server).series_of("1.2")
    assert cut.value.code == "pacs_incomplete"


def test_a_part_of_a_series_is_not_taken_for_all_of_it():
    with stand_in(lambda _: (200, {}, multipart([b"one"]))) as server:
        assert [member.read() for member in pacs(server).retrieve("1.2", "1.3")] == [b"one"]
    with (
        stand_in(lambda _: (206, {}, multipart([b"one"]))) as server,
        pytest.raises(Unavailable, match="WADO-RS with status 206"),
    ):
        pacs(server).retrieve("1.2", "1.3")


def test_an_instance_that_the_pacs_has_already_counts_as_stored():
    failed = [
        {"00081155": {"vr": "UI", "Value": [uid]}, "00081197": {"vr": "US", "Value": [reason]}}
        for uid, reason in {"1.1": 45070, "1.2": 0x0111, "1.3": 0xA700}.items()
    ]
    with stand_in(lambda _: (409, {}, {"00081198": {"vr": "SQ", "Value": failed}})) as server:
        receipt = pacs(server).store([b"an object"])
    assert receipt.stored == {"1.1", "1.2"}
    assert "FailureReason A700" in receipt.refusal(1)


@pytest.mark.parametrize("client", CALLS)
@pytest.mark.parametrize(
    ("setting", "loopback", "proxied"),
    [
        ("HTTP_PROXY", True, False),
        ("HTTP_PROXY", False, False),
        ("all_proxy", False, False),
        ("CSTD_PROXY", True, False),
        ("CSTD_PROXY", False, True),
    ],
)
def test_only_our_own_proxy_is_used_and_never_for_loopback(
    monkeypatch, client, setting, loopback, proxied
):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    if not loopback:  # The tests have no other address.
        monkeypatch.setattr(transport, "is_loopback", lambda _: False)
    with stand_in(not_found) as peer, stand_in(not_found) as proxy:
        monkeypatch.setenv(setting, proxy.url)
        with suppress(CstdError):
            CALLS[client](peer.url)
    assert (len(proxy.requests), len(peer.requests)) == ((1, 0) if proxied else (0, 1))


@pytest.mark.parametrize(("given", "user"), [("", "cstd"), ("me%40site@", "me@site")])
def test_orthancs_password_arrives_as_it_was_set(monkeypatch, given, user):
    password = "50%41 /#?@:é"
    monkeypatch.setenv("CSTD_ORTHANC_PASSWORD", password)
    with stand_in(not_found) as peer:
        assert Orthanc(peer.url.replace("//", f"//{given}")).series("id") is None
    [request] = peer.requests
    assert b64decode(request.headers["Authorization"].split()[1]).decode() == f"{user}:{password}"


def test_a_sites_own_certificate_is_trusted_through_the_environment(monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=a"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with stand_in(not_found, tls) as peer:
        with pytest.raises(Unavailable, match="cannot be reached"):
            pacs(peer).series_of("1.2")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        for call in CALLS.values():
            with suppress(CstdError):
                call(peer.url)
    assert len(peer.requests) == len(CALLS)


@pytest.mark.parametrize(
    "url",
    ["http://u:secret/x@127.0.0.1", "http://u:12#secret@127.0.0.1", "u:secret@127.0.0.1:8042"],
)
def test_a_mistyped_address_is_refused_without_its_password(url):
    with pytest.raises(InvalidInput, match="percent-encoded") as refusal:
        transport.address(url, "Orthanc's address")
    assert "secret" not in str(refusal.value)
    assert refusal.value.__context__ is None
