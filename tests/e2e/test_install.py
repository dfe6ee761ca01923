"""What `cmake --install` puts in place. test_packages.py has the slower journeys."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, WAIT_S, is_sanitized, wait_for

CLIENT = """#include <kernelproto/message.h>
#include <stdio.h>
int main(void)
{
    kp_message_auto *message = NULL;
    kp_draft draft = {.channel = KP_SHELL, .type = "kernel_info_request", .session = "s"};
    return kp_message_compose(&draft, &message) || puts(message->self.type) < 0;
}
"""


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=WAIT_S, **options)


def test_nothing_needs_a_jansson_newer_than_2_13():
    """Ubuntu 22.04 has that one."""
    folders = ["gateway", "kernelproto", "notebooks", "sandbox"]
    objects = [path for folder in folders for path in (BUILD / folder).rglob("*.o")]
    needed = run("nm", "--undefined-only", *objects)
    assert "json_object_set_new" in needed
    assert not re.findall(r"json_object_(?:getn|setn|deln|iter_key_len)\w*", needed)


@pytest.mark.client
def test_an_installed_tree_works_wherever_it_is_moved(tmp_path):
    assert not is_sanitized(), "A sanitizer build installs nothing."
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "second")
    assert (
        run(prefix / "bin/cellgate", "manual") == (prefix / "share/man/man1/cellgate.1").read_text()
    )
    assert "cellgate completion words" in (
        (prefix / "share/bash-completion/completions/cellgate").read_text()
    )

    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "kernelproto", env=environment).split()
    for header in prefix.glob("include/kernelproto/*.h"):
        source = f"#include <kernelproto/{header.name}>"
        run("cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-", *flags, input=source)
    (tmp_path / "client.c").write_text(CLIENT)
    run("cc", "-o", "client", "client.c", *flags, cwd=tmp_path)
    assert run(tmp_path / "client") == "kernel_info_request\n"


def test_the_example_settings_hold_when_uncommented(start_gateway):
    text = (ROOT / "docker/package/cellgate.ini").read_text()
    lines = [line if line.startswith("# ") else line.lstrip("#") for line in text.splitlines()]
    # The image ml does not exist, which only that template minds.
    gateway = start_gateway(config="\n".join(lines))
    assert gateway.template("ml")["limits"]["memory_mb"] == 4096


def test_the_supervisor_restarts_a_crashed_gateway_and_no_other(start_gateway):
    gateway = start_gateway(started=False)
    supervisor = gateway.folder / "cellgate-supervise"
    supervisor.symlink_to(ROOT / "docker/package/cellgate-supervise")
    (gateway.folder / "cellgate").symlink_to(BUILD / "cellgate")
    gateway.program = gateway.folder / "without-the-verb"
    gateway.program.write_text(f'#!/bin/sh\nshift\nexec {supervisor} "$@"\n')
    gateway.program.chmod(0o755)
    refused = subprocess.run([*gateway.command, "--no-such"], capture_output=True, timeout=WAIT_S)
    assert refused.returncode and refused.stderr.count(b"--no-such") == 1

    session = gateway.start().create()
    session.run("x = 42")
    child = Path(f"/proc/{gateway.pid}/task/{gateway.pid}/children").read_text()
    os.kill(int(child), signal.SIGKILL)
    wait_for(lambda: gateway.stdout.count("listening on") == 2, "the second start")
    gateway.address = gateway.stdout.rpartition("listening on ")[2].split()[0].rstrip("/")
    assert session.value("x") == 42
