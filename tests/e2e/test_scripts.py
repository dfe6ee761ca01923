"""`cellgate exec FILE`, judged by `python FILE`."""

import subprocess
import sys

import pytest
from harness import WAIT_S, refusal

LIKE_PYTHON = {
    "exit": "print('a'); exit(3); print('b')",
    "quit": "def stop():\n    quit()\nprint('a'); stop(); print('b')",
    "exit in a module": "exec('exit(4)', {})",
    "message": "import sys; sys.exit('no data')",
    "true": "import sys; sys.exit(True)",
    "subclass": "class Done(SystemExit): pass\nraise Done(-2)",
    "arguments": """import argparse, os, sys
parser = argparse.ArgumentParser()
parser.add_argument('--count', type=int, default=2)
parser.add_argument('--name', default='none')
print(parser.parse_args(), sys.argv, __name__, os.path.basename(__file__))""",
    "asyncio": """import asyncio
async def main():
    await asyncio.sleep(0.01)
    return 42
print(asyncio.get_event_loop().run_until_complete(main()), asyncio.run(main()))""",
    "streams": """import io, sys
sys.stdout.reconfigure(encoding='utf-8')
print('a', flush=True)
sys.stdout.buffer.write('é\\n'.encode())
sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')
print('b')""",
    "prompts in a string": 'print(""">>> 1\n>>> 2\n... 3\n   \n""")',
}
ENDING = """import atexit, multiprocessing, threading, time
from concurrent.futures import ThreadPoolExecutor
def square(n):
    return n * n
def late():
    time.sleep(0.3)
    print('thread')
if __name__ == '__main__':
    with multiprocessing.get_context('spawn').Pool(1) as pool:
        print(pool.map(square, [3]), ThreadPoolExecutor().submit(square, 4).result())
    atexit.register(print, 'handler')
    threading.Thread(target=late).start()
    exit(5)
"""


@pytest.fixture(scope="module")
def shared(gateway):
    with gateway.create() as made:
        yield made


def outcome(done):
    return done.returncode, done.stdout, done.stderr


def compare(client, folder, source, *flags, arguments=()):
    (folder / "my script.py").write_bytes(source)
    options = dict(cwd=folder, capture_output=True, text=True, timeout=WAIT_S)
    expected = subprocess.run([sys.executable, "my script.py", *arguments], **options)
    assert "Traceback" not in expected.stderr and "SyntaxError" not in expected.stderr
    done = client.cli("exec", "my script.py", *flags, "--", *arguments, cwd=folder)
    assert outcome(done) == outcome(expected)


@pytest.mark.parametrize("name", LIKE_PYTHON)
def test_a_file_runs_as_in_python(shared, tmp_path, name):
    shared.run("kept = 1")
    compare(shared.client, tmp_path, LIKE_PYTHON[name].encode(), "-s", shared.id)
    after = "import asyncio, sys; await asyncio.sleep(0)\n"
    after += "print(kept, '__file__' in dir(), type(exit).__name__, sys.argv[1])"
    assert shared.run(after)["stdout"] == "1 False ZMQExitAutocall -f\n"


def test_a_file_gets_its_arguments(shared, tmp_path):
    source, arguments = LIKE_PYTHON["arguments"].encode(), ["--count", "5", "--name", "é '\"$x"]
    compare(shared.client, tmp_path, source, "-s", shared.id, arguments=arguments)
    done = shared.client.cli("exec", "-s", shared.id, "-c", "import sys; print(sys.argv); exit(7)")
    assert outcome(done) == (7, "['-c']\n", "")


def test_in_its_own_sandbox_a_file_ends_as_in_python(gateway, tmp_path):
    compare(gateway, tmp_path, ENDING.encode())


def test_a_message_that_looks_like_a_status_is_a_failure(shared):
    for message in ("0", ""):
        assert (
            shared.client.cli("exec", "-s", shared.id, "-c", f"exit({message!r})").returncode == 1
        )


@pytest.mark.parametrize(
    "head, encoding, text",
    [
        ("# coding: latin-1", "latin-1", "café"),
        ("# coding: latin-1", "utf-8", "café"),
        ("#!/usr/bin/python\r\n# -*- coding: Windows-1252 -*-", "cp1252", "5 €"),
        ("# vim: set fileencoding=iso8859_15 :\n# coding: koi8-r", "iso8859-15", "5 €"),
        ("# coding=shift_jis", "shift_jis", "表~\\n東京"),
        ("# coding: iso2022_jp", "iso2022_jp", "東京"),
        ("# coding: gbk", "gbk", "北京"),
        ("# coding: utf-8-unix", "utf-8", "é"),
        ("x = 1\n# coding: latin-1", "utf-8", "é"),
    ],
)
def test_a_file_is_decoded_as_it_declares(shared, tmp_path, head, encoding, text):
    source = f"{head}\nprint(ascii('{text}'))\n".encode(encoding)
    compare(shared.client, tmp_path, source, "-s", shared.id)


def test_a_wrong_declaration_is_explained(shared, tmp_path):
    for name, words in (("klingon", "unknown encoding klingon"), ("ascii", "line 3 of")):
        (tmp_path / "a.py").write_bytes(f"# coding: {name}\n\nprint('é')".encode())
        done = shared.client.cli("exec", "-s", shared.id, tmp_path / "a.py")
        assert done.returncode == 125 and words in done.stderr


def test_a_bad_script_field_is_refused(shared):
    for script in ({}, {"argv": []}, {"argv": ["a", 1]}):
        answer = shared.client.post(f"{shared.path}/execute", json={"code": "", "script": script})
        assert "argv" in refusal(answer, 400)["message"]
