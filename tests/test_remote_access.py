"""Certificates, credentials and proxies."""
# flake8: noqa: F811
import base64
from pathlib import Path

import pytest

from harness import bundlefs, files_of, make_tar
from remote_tools import game, mock, nginx, publish, site  # noqa: F401
from servers import Mock, Nginx, answer_with

SECRET = "hunter2"


@pytest.fixture
def aws(monkeypatch, mock, site):
    (site / "bucket").mkdir()
    make_tar(site / "bucket/a b+c.tar", {"a": b"1"})
    for name, value in {"ENDPOINT_URL": mock.url, "ACCESS_KEY_ID": "KEY", "SECRET_ACCESS_KEY": SECRET,
                        "SESSION_TOKEN": "session", "REGION": "eu-west-3"}.items():
        monkeypatch.setenv("AWS_" + name, value)
    return "s3://bucket/a b+c.tar"


def test_certificates_are_verified(mount, nginx, site, monkeypatch):
    publish(site, game())
    url = f"{nginx.tls_url}/release.json"
    assert "--ca-file" in bundlefs("ls", url, status=1, build="asan").stderr
    other_name = url.replace("127.0.0.1", "localhost")
    assert "name" in bundlefs("ls", other_name, "--ca-file", nginx.certificate, status=1).stderr
    monkeypatch.chdir(nginx.folder)
    assert files_of(mount(url, "--ca-file", nginx.certificate.name, build="asan")) == game()
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    bundlefs("ls", url)


def test_a_redirect_from_https_to_http_is_refused(work, mock, site):
    server = Nginx(work / "nginx", site, f"location = /a.tar {{ return 302 {mock.url}/a.tar; }}")
    try:
        result = bundlefs("ls", f"{server.tls_url}/a.tar", "--ca-file", server.certificate, status=1)
    finally:
        server.stop()
    assert "not safe" in result.stderr and not mock.requests


def test_a_token_comes_from_the_environment_or_a_file_that_may_be_replaced(work, mount, mock, site, monkeypatch):
    publish(site, game())
    url, valid = f"{mock.url}/release.json", [SECRET]
    mock.fault = lambda request, reply: (request.headers["Authorization"] == f"Bearer {valid[0]}"
                                         or answer_with(401)(request, reply))
    assert "--token-file" in bundlefs("ls", url, status=1).stderr
    monkeypatch.setenv("BUNDLEFS_TOKEN", SECRET)
    bundlefs("ls", url)
    valid[0] = "first"
    (work / "token").write_text("\ufefffirst\r\n")
    mounted = mount(url, "--token-file", work / "token", build="asan")
    valid[0] = "second"
    (work / "token").write_text("second\n")
    assert files_of(mounted) == game()


@pytest.mark.parametrize("named, wanted", [([], [True, False]), ([1], [False, True]), ([0, 1], [True, True])])
def test_a_token_goes_only_to_the_first_server_or_to_those_named(mock, site, monkeypatch, named, wanted):
    servers, name = [mock, Mock(site)], make_tar(site / "a.tar", {"a": b"1"}).name
    monkeypatch.setenv("BUNDLEFS_TOKEN", SECRET)
    monkeypatch.setenv("BUNDLEFS_TOKEN_SERVERS", ",".join(f"{servers[number].url}/" for number in named))
    try:
        bundlefs("ls", *(f"{server.url}/{name}" for server in servers), build="asan")
    finally:
        servers[1].stop()
    assert [any("Authorization" in request.headers for request in server.requests) for server in servers] == wanted


@pytest.mark.parametrize("text", ["", f"{SECRET}\r\nX-Extra: 1", "x" * 20_000, None])
def test_a_bad_token_file_is_named_and_not_sent(work, mock, text):
    if text is not None:
        (work / "token").write_text(text)
    message = bundlefs("ls", f"{mock.url}/a.tar", "--token-file", work / "token", status=1, build="asan").stderr
    assert str(work / "token") in message and SECRET not in message and not mock.requests


def test_secrets_show_in_no_message_report_or_file(work, mount, mock, site, monkeypatch):
    publish(site, game())
    base = mock.url.replace("//", f"//player:{SECRET}@")
    mounted = mount(f"{base}/release.json?signature={SECRET}")
    assert files_of(mounted) == game()
    assert all(request.target.endswith(f"?signature={SECRET}") for request in mock.requests)
    assert mock.requests[-1].headers["Authorization"] == "Basic " + base64.b64encode(b"player:hunter2").decode()
    monkeypatch.setenv("BUNDLEFS_TOKEN", SECRET)
    commands = [["status"], ["status", mounted], ["layers", mounted], ["which", mounted / "main.lua"],
                ["ls", f"{base}/missing?{SECRET}"], ["verify", f"{base}/release.json?{SECRET}"],
                ["fetch", f"{base}/release.json?{SECRET}"], ["layers", mounted, "remove", f"{base}/other?{SECRET}"],
                ["ls", f"../x={base}/a?{SECRET}"], ["ls", f"{base}/a#{SECRET}"],
                ["ls", mock.url.replace("//", f"//player:{SECRET}/x@")]]
    for command in commands:
        result = bundlefs(*command, status=None)
        assert result.stdout + result.stderr and SECRET not in result.stdout + result.stderr, command
    assert SECRET not in Path("/proc/self/mountinfo").read_text()
    assert SECRET.encode() not in b"".join(files_of(work / "cache").values())


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
@pytest.mark.parametrize("kind", ["token", "password", "s3"])
def test_credentials_do_not_follow_a_redirect_to_another_server(mock, site, aws, monkeypatch, kind, host):
    other = Mock(site, host)
    mock.fault = lambda request, reply: answer_with(
        307, Location=other.url + "/bucket/a%20b+c.tar" if request.path == "/next" else "/next")(request, reply)
    if kind == "token":
        monkeypatch.setenv("BUNDLEFS_TOKEN", SECRET)
    url = {"token": mock.url + "/a", "password": mock.url.replace("//", f"//me:{SECRET}@") + "/a", "s3": aws}[kind]
    try:
        assert bundlefs("cat", url, "a", build="asan").stdout == "1"
    finally:
        other.stop()
    assert [bool(request.headers["Authorization"]) for request in mock.requests] == [True, True]
    assert {name.lower() for name in other.requests[0].headers} <= {"host", "range", "user-agent", "accept",
                                                                    "accept-encoding"}


def test_s3_requests_are_signed_with_the_aws_variables(mock, aws, monkeypatch):
    monkeypatch.setenv("BUNDLEFS_TOKEN", "for-http-alone")
    assert bundlefs("cat", aws, "a", build="asan").stdout == "1"
    request, = mock.requests
    assert request.target == "/bucket/a%20b%2Bc.tar" and request.headers["x-amz-security-token"] == "session"
    signature = request.headers["Authorization"]
    assert signature.startswith("AWS4-HMAC-SHA256 Credential=KEY/") and "/eu-west-3/s3/aws4_request" in signature
    assert "x-amz-security-token" in signature and SECRET not in str(request.headers)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "must be set together" in bundlefs("ls", aws, status=1).stderr


@pytest.mark.parametrize("start, newline, encoding", [
    ("", "\n", "utf-8"), ("; rotated monthly\n  ;region = old\n", "\n", "utf-8"), ("", "\r\n", "utf-8-sig"),
    ("", "\r\n", "utf-16")])
def test_s3_falls_back_on_a_profile_and_then_on_no_credentials(work, mock, aws, monkeypatch, start, newline, encoding):
    for name in ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION"]:
        monkeypatch.delenv("AWS_" + name)
    (work / ".aws").mkdir()
    for name, text in {"credentials": "[studio]\naws_access_key_id = OTHER\naws_secret_access_key = x\n",
                       "config": "[profile studio]\nregion = ap-south-1\n"}.items():
        (work / ".aws" / name).write_text(start + text, encoding, newline=newline)
    bundlefs("ls", aws)
    monkeypatch.setenv("AWS_PROFILE", "studio")
    bundlefs("ls", aws, build="asan")
    anonymous, signed = [request.headers["Authorization"] for request in mock.requests]
    assert anonymous is None and "Credential=OTHER/" in signed and "/ap-south-1/" in signed


def test_the_proxy_variables_are_followed(mock, nginx, site, monkeypatch):
    make_tar(site / "a.tar", {"a": b"1"})
    monkeypatch.setenv("http_proxy", mock.url)
    assert bundlefs("cat", f"{nginx.url}/a.tar", "a").stdout == "1"
    assert [request.target for request in mock.requests] == [f"{nginx.url}/a.tar"] and not nginx.log()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert bundlefs("cat", f"{nginx.url}/a.tar", "a").stdout == "1"
    assert len(mock.requests) == 1
