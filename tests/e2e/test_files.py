"""The files routes."""

import hashlib
import os
import random
import socket
import subprocess
import time
from urllib.parse import quote, urlsplit

import pytest
from harness import at_once, is_sanitized, refusal, wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


def call(session, method, path, **options):
    return session.client.request(method, f"{session.path}/files/{path}", **options)


def entries(session, path=""):
    response = call(session, "GET", path)
    assert response.status_code == 200, response.text
    return {each["name"]: each for each in response.json()["files"]}


def shell(session, command):
    result = session.act("commands", command=command)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def open_request(session, method, path, *headers):
    """Sends the head of a request just as it is written."""
    address = urlsplit(session.client.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    lines = [f"{method} {session.path}/files/{path} HTTP/1.1", f"Host: {address.netloc}"]
    lines += [f"Authorization: Bearer {session.client.token}", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def test_the_kernel_and_the_routes_see_the_same_files(shared):
    made = call(shared, "PUT", "new/folder/data.csv", data=b"a,b\r\n1,\xff\0").json()
    assert (made["name"], made["type"], made["size"]) == ("data.csv", "file", 9)
    assert made["mode"] == "0644"
    assert shared.value("open('new/folder/data.csv', 'rb').read().hex()") == "612c620d0a312cff00"
    shared.upload("new/folder/data.csv", b"second")
    shared.run("print(' and third', end='', file=open('/home/user/new/folder/data.csv', 'a'))")
    assert shared.download("new/folder/data.csv") == b"second and third"
    assert shared.download("%2Fworkspace/new/folder/data.csv") == b"second and third"
    shared.upload("new/empty", b"")
    assert shared.download("new/empty") == b""
    assert call(shared, "PUT", "new/made/").json()["type"] == "folder"
    shell(shared, "touch new/made/x new/folder/y && rm -r new/made")

    assert refusal(call(shared, "DELETE", "new"), 409)["code"] == "folder_not_empty"
    assert call(shared, "DELETE", "new/empty").status_code == 204
    assert call(shared, "DELETE", "new?recursive=true").status_code == 204
    assert refusal(call(shared, "GET", "new"), 404)["code"] == "file_not_found"
    assert shared.value("__import__('os').path.exists('new')") is False


def test_any_name_works(shared):
    names = ["ünï 売上 📈.csv", "a+b&c=d?e#f%41;", 'q"uo\\te\r\nX-Evil: 1', "-rf", "...", "é" * 127]
    names += ["e\u0301", "\u00e9"]
    for name in names:
        shared.upload(f"names/{quote(name)}", name.encode())
    assert list(entries(shared, "names")) == sorted(names, key=str.encode)
    assert sorted(shared.value("__import__('os').listdir('names')")) == sorted(names)
    for name in names:
        response = call(shared, "GET", f"names/{quote(name)}")
        assert response.content == name.encode()
        assert response.headers["Content-Disposition"].endswith("''" + quote(name))
        assert "X-Evil" not in response.headers
    shared.run("open(b'names/latin-\\xe9', 'w').write('bytes')")
    assert "latin-\ufffd" in entries(shared, "names")
    with open_request(shared, "GET", "names/latin-%E9") as connection:
        assert status_of(connection) == 200


def test_a_listing_comes_in_pages(shared):
    shell(shared, "mkdir many && cd many && touch $(seq -w 250) && ln -s 001 link && ln -s no void")
    found, after = [], None
    while True:
        page = call(shared, "GET", "many", params={"limit": 100, "after": after}).json()
        found += page["files"]
        if not (after := page["next"]):
            break
    assert [each["name"] for each in found] == [f"{n:03}" for n in range(1, 251)] + ["link", "void"]
    assert [(each["type"], each["link_target"]) for each in found[-2:]] == [
        ("file", "001"),
        ("other", "no"),
    ]


def test_ranges_and_conditions(shared):
    content = random.randbytes(3 * MIB + 17)
    shared.upload("ranged", (content[at : at + 70001] for at in range(0, len(content), 70001)))
    head = call(shared, "HEAD", "ranged")
    assert (head.headers["Content-Length"], head.content) == (str(len(content)), b"")
    tag = head.headers["ETag"]

    def get(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return call(shared, "GET", "ranged", headers=headers)

    part = get(Range="bytes=5-2000004", If_Range=tag)
    assert (part.status_code, part.content) == (206, content[5:2000005])
    assert part.headers["Content-Range"] == f"bytes 5-2000004/{len(content)}"
    assert get(Range="bytes=-10").content == content[-10:]
    assert refusal(get(Range=f"bytes={len(content)}-"), 416)["code"] == "invalid_range"
    assert get(If_None_Match=tag).status_code == 304
    shared.upload("ranged", content[::-1])
    stale = get(Range="bytes=5-9", If_Range=tag)
    assert (stale.status_code, stale.content) == (200, content[::-1])


def test_a_download_cannot_run_as_a_page(shared):
    shared.upload("page.html", b"<!doctype html><script>alert(1)</script>")
    headers = call(shared, "GET", "page.html").headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment")
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in headers["Content-Security-Policy"]


def test_bad_requests_name_their_cause_and_change_nothing(shared):
    shared.upload("bad/file", b"kept")
    for method, path, options, status, code in [
        ("PUT", "bad", {"data": b"x"}, 409, "is_a_folder"),
        ("PUT", "bad/file/below", {"data": b"x"}, 409, "not_a_folder"),
        ("PUT", "bad/", {}, 409, "file_exists"),
        ("PUT", "n" * 256, {"data": b"x"}, 400, "invalid_path"),
        ("PUT", "bad/file", {"headers": {"Content-Range": "bytes 0-0/9"}}, 400, "invalid_request"),
        ("DELETE", "?recursive=true", {}, 400, "invalid_path"),
        ("DELETE", "bad?recursive=yes", {}, 400, "invalid_request"),
        ("GET", "bad?after=zz", {}, 400, "invalid_request"),
        ("GET", "bad?limit=0", {}, 400, "invalid_request"),
    ]:
        assert refusal(call(shared, method, path, **options), status)["code"] == code, path
    assert shared.download("bad/file") == b"kept"


@pytest.mark.parametrize("framing", ["Content-Length: 9000000", "Transfer-Encoding: chunked"])
def test_a_broken_upload_leaves_the_old_file(gateway, shared, framing):
    def unnamed_files():
        folder = f"/proc/{gateway.pid}/fd"
        listing = subprocess.run(["ls", "-l", folder], capture_output=True, text=True).stdout
        return [line for line in listing.splitlines() if "/atomic/#" in line]

    shared.upload("atomic/file", b"old")
    with open_request(shared, "PUT", "atomic/file", framing) as connection:
        connection.sendall(b"800000\r\n" + bytes(3 * MIB))
        wait_for(unnamed_files, "the upload to begin")
        assert shared.download("atomic/file") == b"old"
    wait_for(lambda: not unnamed_files(), "the upload to be dropped")
    assert shared.download("atomic/file") == b"old"
    assert list(entries(shared, "atomic")) == ["file"]


def test_rival_uploads_do_not_mix(shared):
    versions = [bytes([n]) * (2 * MIB + n) for n in range(12)]
    at_once(lambda content: shared.upload("rivals/file", content), versions)
    assert shared.download("rivals/file") in versions
    assert list(entries(shared, "rivals")) == ["file"]


def test_links_and_fifos_lead_nowhere_else(gateway, session):
    outside = gateway.folder / f"outside-{session.id}"
    outside.mkdir()
    (outside / "secret").write_text("secret")
    outside.chmod(0o777)
    (outside / "secret").chmod(0o666)
    session.upload("real/secret", b"inside")
    shell(
        session,
        f"ln -s {outside} link && ln -s {'../' * 12}{outside} climb && ln -s loop loop"
        " && ln -s /workspace/real good && mkfifo pipe",
    )
    assert session.download("good/secret") == b"inside"
    for path in ["link/secret", "climb/secret", quote(f"{outside}/secret", safe="")]:
        for method in ["GET", "PUT", "DELETE"]:
            assert refusal(call(session, method, path), 403)["code"] == "outside_workspace"
    with open_request(session, "GET", f"{'../' * 12}{outside}/secret") as connection:
        assert status_of(connection) == 403
    # gVisor does not put a FIFO on the host. The unit tests have real ones.
    assert refusal(call(session, "GET", "pipe"), 404)["code"] == "file_not_found"
    assert refusal(call(session, "GET", "loop"), 409)["code"] == "link_loop"

    session.begin(
        "import os\nwhile True:\n    for name in 'real', 'link':\n"
        "        os.rename(name, 'racing')\n        os.rename('racing', name)"
    )
    seen = set()

    def has_met_both():
        response = call(session, "GET", "racing/secret")
        assert response.status_code in (403, 404) or response.content == b"inside"
        assert call(session, "DELETE", "racing/none").status_code in (403, 404)
        seen.add(response.status_code)
        return {200, 403} <= seen

    wait_for(lambda: any(has_met_both() for _ in range(50)), "the folder and the link")
    session.act("interrupt")
    assert os.listdir(outside) == ["secret"] and (outside / "secret").read_text() == "secret"


def test_disk_mb_caps_uploads_and_cells(gateway):
    with gateway.create(limits={"disk_mb": 32}) as session:
        session.upload("file", b"old")
        for body in [bytes(33 * MIB), (bytes(MIB) for _ in range(33))]:
            assert refusal(call(session, "PUT", "file", data=body), 507)["code"] == "disk_full"
        with open_request(
            session, "PUT", "file", f"Content-Length: {1 << 40}", "Expect: 100-continue"
        ) as connection:
            assert status_of(connection) == 507
        assert session.download("file") == b"old"
        session.upload("half", bytes(18 * MIB))
        result = session.execute("with open('more', 'wb') as file: file.write(bytes(18 << 20))")
        assert "No space left" in result["error"]["evalue"]
        assert sum(each["size"] for each in entries(session).values()) <= 32 * MIB
        for name in ["half", "more"]:
            assert call(session, "DELETE", name).status_code == 204
        session.upload("again", bytes(8 * MIB))


def test_the_workspace_survives_restart_and_hibernation(session):
    session.upload("first", b"1")
    session.act("restart")
    session.run("kept = open('first').read(); open('second', 'w').write('2')")
    session.act("hibernate")
    assert session.download("second") == b"2"
    assert session.state == "hibernated"
    session.upload("third", b"3")
    assert session.value("kept + open('second').read() + open('third').read()") == "123"


def test_a_transfer_fails_if_its_file_or_session_goes(session):
    def fails_after(change):
        shell(session, "truncate -s 1G large")
        with call(session, "GET", "large", stream=True) as response:
            change()
            with pytest.raises(OSError):
                for _ in response.iter_content(MIB):
                    pass

    fails_after(lambda: shell(session, "truncate -s 0 large"))
    with open_request(
        session, "PUT", "late", "Content-Length: 2", "Expect: 100-continue"
    ) as upload:
        assert status_of(upload) == 100
        fails_after(session.delete)
        upload.sendall(b"ab")
        assert status_of(upload) == 404


def round_trip(gateway, folder, size_mib):
    """Moves a file both ways with curl. With -s, pytest shows the times."""

    def seconds(*command):
        os.sync()
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    def digest(path):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    source, copy, block = folder / "source", folder / "copy", random.randbytes(MIB - 8)
    try:
        with open(source, "wb") as file:
            file.writelines(n.to_bytes(8) + block for n in range(size_mib))
        plain = seconds("cp", "--reflink=never", source, copy)
        copy.unlink()
        with gateway.create() as session:
            curl = ["curl", "-fsS", "--noproxy", "*", "--oauth2-bearer", gateway.token]
            curl += [f"{gateway.url}{session.path}/files/large"]
            with open(f"/proc/{gateway.pid}/clear_refs", "w") as peak:
                peak.write("5")
            before = gateway.memory_kb()
            up = seconds(*curl, "-T", source)
            down = seconds(*curl, "-o", copy)
            growth_kb = gateway.memory_kb("VmHWM") - before
            assert session.value("__import__('os').path.getsize('large')") == size_mib * MIB
        assert digest(copy) == digest(source)
        print(f"cp {plain:.2f} s, up {up:.2f} s, down {down:.2f} s, growth {growth_kb} kB")
        # The sanitizer keeps what is freed.
        assert growth_kb < 16000 or is_sanitized()
    finally:
        source.unlink(missing_ok=True)
        copy.unlink(missing_ok=True)


@pytest.mark.measures
def test_memory_stays_flat(gateway, tmp_path):
    round_trip(gateway, tmp_path, 128)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_five_gibibytes_make_the_round_trip(gateway, tmp_path):
    round_trip(gateway, tmp_path, 5 << 10)
