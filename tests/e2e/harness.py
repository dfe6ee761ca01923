"""Real gateways for the tests, and a small client. conftest.py makes fixtures of them."""

import json
import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import footprint
import requests

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CELLGATE_BUILD", ROOT / "build"))
CELLGATE = BUILD / "cellgate"
# The last release, which tests/run builds.
RELEASE = Path(sys.prefix) / "release-1e25e59/build/cellgate"
# Only a failing test waits this long.
WAIT_S = 120
SANITIZER_REPORT = re.compile(r"^.*(==\d+==.*Sanitizer|: runtime error: )", re.MULTILINE)


def is_sanitized():
    return b"__asan_init" in CELLGATE.read_bytes()


def wait_for(condition, what="the condition", timeout=WAIT_S):
    """Returns the first true value that `condition` gives."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def at_once(function, items):
    """Like map, with a thread for each item."""
    items = list(items)
    with ThreadPoolExecutor(len(items) or 1) as pool:
        return list(pool.map(function, items))


def refusal(response, status):
    """Checks the status of an error under /v1, and returns its {code, message}."""
    assert response.status_code == status, response.text
    return response.json()["error"]


def clean_environment():
    return {
        name: value
        for name, value in os.environ.items()
        if name not in ("CELLGATE_URL", "CELLGATE_TOKEN") and not name.lower().endswith("_proxy")
    }


class Client:
    """Talks to a gateway with one token, or with none."""

    def __init__(self, gateway, token):
        self.gateway, self.token = gateway, token
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=64))

    @property
    def url(self):
        """It changes when the gateway restarts."""
        return self.gateway.address

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def request(self, method, path, headers=None, timeout=WAIT_S, **options):
        """Takes the options of `requests`, and returns its response unchecked."""
        headers = self.headers | (headers or {})
        return self.http.request(
            method, self.url + path, headers=headers, timeout=timeout, **options
        )

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def put(self, path, **options):
        return self.request("PUT", path, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def call(self, method, path, body=None, status=200):
        """Sends JSON, checks the status, and returns the JSON answer if there is one."""
        response = self.request(method, path, json=body)
        assert response.status_code == status, f"{method} {path}: {response.text[:2000]}"
        return json.loads(response.content.decode()) if response.content else None

    def client(self, token):
        return Client(self.gateway, token)

    def tenant(self, name):
        """A client with a new token of that tenant. Its `token_id` names the token."""
        made = self.call("POST", "/v1/tokens", {"tenant": name}, 201)
        client = self.client(made["token"])
        client.token_id = made["id"]
        return client

    def create(self, **fields):
        return Session(self, self.call("POST", "/v1/sessions", fields, 201)["id"])

    def sessions(self):
        """The first page."""
        return [Session(self, each["id"]) for each in self.call("GET", "/v1/sessions")["sessions"]]

    @property
    def environment(self):
        """Points the client verbs at the gateway."""
        return clean_environment() | {"CELLGATE_URL": self.url, "CELLGATE_TOKEN": self.token or ""}

    def cli(self, *arguments, **options):
        """Runs a client verb. Takes the options of subprocess.run."""
        defaults = dict(env=self.environment, capture_output=True, text=True, timeout=WAIT_S)
        return subprocess.run([CELLGATE, *map(str, arguments)], **defaults | options)


class Session:
    """In a `with` statement, it is deleted at the end."""

    def __init__(self, client, id):
        self.client, self.id, self.path = client, id, f"/v1/sessions/{id}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()

    def delete(self):
        response = self.client.delete(self.path)
        assert response.status_code in (204, 404), response.text

    def describe(self):
        return self.client.call("GET", self.path)

    @property
    def state(self):
        return self.describe()["state"]

    def wait_for_state(self, state):
        wait_for(lambda: self.state == state, f"the session to be {state}")

    def act(self, action, status=200, **fields):
        """Posts to a route of the session, such as pause."""
        return self.client.call("POST", f"{self.path}/{action}", fields, status)

    def execute(self, code, **fields):
        """The execution result, whatever its status."""
        return self.act("execute", **{"code": code, "timeout": WAIT_S - 10} | fields)

    def run(self, code, **fields):
        """The result of a cell that must succeed."""
        result = self.execute(code, **fields)
        assert result["status"] == "ok", result["error"] or result["status"]
        return result

    def value(self, expression):
        """The value of a Python expression, through JSON."""
        return json.loads(self.run(f"print(__import__('json').dumps(({expression})))")["stdout"])

    def submit(self, code, **fields):
        """Queues a cell, and returns its id."""
        return self.execute(code, wait=False, status=202, **fields)["id"]

    def execution(self, id):
        return self.client.call("GET", f"{self.path}/executions/{id}")

    def begin(self, code, **fields):
        """Like submit, but returns once the cell is running. Its stdout starts with "begun"."""
        id = self.submit(f"print('begun', flush=True)\n{code}", **fields)
        wait_for(lambda: self.execution(id)["stdout"], "the cell to begin")
        return id

    def finish(self, id):
        """Waits for a cell's result."""
        wait_for(lambda: self.execution(id)["status"] not in ("queued", "running"), "the cell")
        return self.execution(id)

    def fork(self, count=1):
        copies = self.act("fork", 201, count=count)["sessions"]
        return [Session(self.client, copy["id"]) for copy in copies]

    def snapshot(self, **fields):
        return self.act("snapshots", 201, **fields)

    def upload(self, path, content):
        response = self.client.put(f"{self.path}/files/{path}", data=content)
        assert response.ok, response.text

    def download(self, path):
        response = self.client.get(f"{self.path}/files/{path}")
        assert response.status_code == 200, response.text
        return response.content


class Gateway(Client):
    """A `cellgate serve` on a free port and a state folder of its own, and its administrator.

    flags     more arguments; they win over the defaults here, which include --pool 0
    config    the text of a configuration file, saved in `folder`
    env       more environment variables
    user      the account that starts it, in place of root
    prepared  a state folder to start from a copy of

    `flags`, `config` and `env` may be changed between starts.
    """

    def __init__(self, *flags, config=None, env=None, user=None, prepared=None):
        super().__init__(self, secrets.token_hex(16))
        self.flags, self.config, self.env, self.user = list(flags), config, env or {}, user
        # The gateway gives up root, so pytest's private folders are of no use to it.
        self.folder = Path(tempfile.mkdtemp(prefix="cellgate-test-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        self.state_dir = self.folder / "state"
        self.process = self.address = None
        self.footprint = footprint.Footprint(self.state_dir)
        self.program = CELLGATE
        if user:
            # The checkout may be in a private home folder.
            self.program = Path(shutil.copy(CELLGATE, self.folder))
            shutil.chown(self.folder, user)
        if prepared:
            subprocess.run(["cp", "-a", prepared, self.state_dir], check=True)

    def use_small_disk(self, size_mb):
        """Before the first start: makes the state folder a file system that a test may fill."""
        self.state_dir.mkdir()
        with tempfile.NamedTemporaryFile(dir="/var/tmp") as disk:
            disk.truncate(size_mb << 20)
            subprocess.run(["mkfs.ext4", "-q", "-m0", disk.name], check=True)
            subprocess.run(["mount", "-o", "loop", disk.name, self.state_dir], check=True)
        (self.state_dir / "lost+found").rmdir()

    @property
    def command(self):
        command = [self.program, "serve", "--listen", "127.0.0.1:0", "--state-dir", self.state_dir]
        if self.config is not None:
            (self.folder / "cellgate.ini").write_text(self.config)
            command += ["--config", self.folder / "cellgate.ini"]
        return [*map(str, [*command, "--pool", 0, *self.flags])]

    def spawn(self):
        """Starts the process without waiting for it to listen."""
        assert not self.running
        env = clean_environment() | {"CELLGATE_TOKEN": self.token or ""}
        account = {}
        if self.user:
            env["HOME"] = str(self.folder)
            account = dict(user=self.user, group=pwd.getpwnam(self.user).pw_gid, extra_groups=[])
        with open(self.folder / "stdout", "w") as out, open(self.folder / "stderr", "a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=env | self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                **account,
            )

    def start(self):
        def address():
            assert self.running, f"The gateway ended with {self.process.returncode}:\n{self.log}"
            return re.search(r"listening on (https?://\S+?)/?\n", self.stdout)

        self.spawn()
        self.address = wait_for(address, "the gateway to listen")[1]
        self.footprint.watch()
        return self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def log(self):
        """The standard error of all starts so far."""
        path = self.folder / "stderr"
        return path.read_text(errors="replace") if path.exists() else ""

    def stop(self):
        """An orderly stop, which hibernates the sessions."""
        self.http.close()
        self.process.terminate()
        assert self.process.wait(WAIT_S) == 0, self.log[-8000:]

    def kill(self):
        self.process.kill()
        self.process.wait(WAIT_S)

    def restart(self):
        self.stop()
        return self.start()

    def template(self, name="python3"):
        templates = self.call("GET", "/v1/templates")["templates"]
        return next(each for each in templates if each["name"] == name)

    def wait_for_pool(self, name="python3"):
        """Waits until the template has booted and its pool is full."""

        def full():
            template = self.template(name)
            assert not template["error"], template["error"]
            return template["ready"] and template["pool"]["ready"] >= template["pool"]["size"]

        wait_for(full, f"the pool of {name}")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def memory_kb(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1])

    def clear(self):
        """Deletes every session and snapshot."""
        while sessions := self.sessions():
            at_once(Session.delete, sessions)
        for snapshot in self.call("GET", "/v1/snapshots")["snapshots"]:
            self.delete(f"/v1/snapshots/{snapshot['id']}")

    def close(self):
        """Fails if the gateway crashed, leaked or left anything behind. Nothing is left anyway."""
        try:
            if self.process and self.process.poll() == -signal.SIGKILL:
                self.start()
            if self.running:
                self.clear()
                self.stop()
            assert not self.process or self.process.returncode >= 0, self.log[-8000:]
            self.footprint.assert_gone()
            report = SANITIZER_REPORT.search(self.log)
            assert not report, self.log[report.start() :][:16000]
        finally:
            if self.running:
                self.kill()
            self.footprint.erase()
            if self.state_dir.is_mount():
                subprocess.run(["umount", self.state_dir], check=True)
            shutil.rmtree(self.folder)
