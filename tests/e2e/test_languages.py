"""The recipes for other languages, end to end. A missing image is built, which takes minutes."""

import base64
import json
import subprocess
from dataclasses import dataclass

import pytest
from harness import CELLGATE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@dataclass
class Language:
    image: str
    kernel: str
    define: str
    show: str
    read: str
    env: str
    fail: str
    spin: str


NODE = dict(
    show="console.log(x + 2)",
    read="console.log(require('fs').readFileSync('in.txt', 'utf8'))",
    env="console.log(process.env.GREETING)",
    fail="throw new Error('wrong')",
    spin="while (true) {}",
)
LANGUAGES = [
    Language("javascript", "javascript", "var x = 40", **NODE),
    Language("javascript", "typescript", "const x: number = 40", **NODE),
    Language(
        "bash",
        "bash",
        "x=40",
        "echo $((x + 2))",
        "cat in.txt",
        "echo $GREETING",
        "false",
        "sleep 999",
    ),
    Language(
        "r",
        "ir",
        "x <- 40",
        "cat(x + 2)",
        "cat(readLines('in.txt'))",
        "cat(Sys.getenv('GREETING'))",
        "stop('wrong')",
        "repeat {}",
    ),
]


@pytest.fixture(scope="module")
def polyglot(module_gateway):
    listing = json.loads(subprocess.check_output([CELLGATE, "image", "list", "--json"]))
    built = {each["name"] for each in listing["images"]}
    for image in {each.image for each in LANGUAGES} - built:
        subprocess.run([CELLGATE, "image", "build", image], check=True)
    sections = (f"[template {each.kernel}]\nimage = {each.image}\n" for each in LANGUAGES)
    return module_gateway(config="".join(sections))


@pytest.mark.parametrize("language", LANGUAGES, ids=lambda each: each.kernel)
def test_a_session_computes_fails_times_out_forks_and_hibernates(polyglot, language):
    def printed(session, code):
        return session.run(code)["stdout"].strip()

    with polyglot.create(template=language.kernel, env={"GREETING": "hello"}) as session:
        session.run(language.define)
        assert printed(session, language.show) == "42"
        session.upload("in.txt", "données\n".encode())
        assert printed(session, language.read) == "données"
        assert printed(session, language.env) == "hello"
        assert session.execute(language.fail)["status"] == "error"
        result = session.execute(language.spin, timeout=2)
        assert (result["status"], result["state_lost"]) == ("timeout", False)
        with session.fork()[0] as copy:
            assert printed(copy, language.show) == "42"
        session.act("hibernate")
        assert printed(session, language.show) == "42"


def test_r_draws_a_png(polyglot):
    with polyglot.create(template="ir") as session:
        (figure,) = session.run("plot(1:10)")["outputs"]
        assert base64.b64decode(figure["data"]["image/png"]).startswith(b"\x89PNG")
