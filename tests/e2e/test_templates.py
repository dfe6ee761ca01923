"""Templates: what a new session starts with, and what happens when one cannot start."""

import errno

import nbformat
import pytest
from harness import refusal
from wheels import make_wheel

CONFIG = """
[template sales]
image = python3
display_name = Sales
memory_mb = 512
env.REGION = north
env.CURRENCY = €
preload = colorsys
mount.shared = shared
code =
    import os
    def total():
        return sum(map(int, open("/data/shared/amounts.txt")))
    region_at_boot = os.environ["REGION"]
    open("seeded.txt", "w").write("from the seed")
notebook = seed.ipynb

[template raises]
image = python3
preload =
code = raise ValueError("the seed is wrong")

[template lacks-module]
image = python3
preload = no_such_module

[template lacks-image]
image = no-such-image

[template lacks-kernel]
image = python3
kernel = no-such-kernel

[template lacks-ipykernel]
image = python3
preload =
# Without its site packages, this Python is one that has no ipykernel.
env.PYTHONPATH = /data/shadow
mount.shadow = shadow
"""


@pytest.fixture(scope="module")
def configured(module_gateway):
    gateway = module_gateway(config=CONFIG, started=False)
    for path, text in {
        "shared/amounts.txt": "40\n2\n",
        "shadow/sitecustomize.py": "import sys; sys.modules['ipykernel'] = None",
    }.items():
        (gateway.folder / path).parent.mkdir(mode=0o777)
        (gateway.folder / path).write_text(text)
        (gateway.folder / path).chmod(0o666)
    cells = [nbformat.v4.new_markdown_cell("Words"), nbformat.v4.new_code_cell("seeded = total()")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), gateway.folder / "seed.ipynb")
    return gateway.start()


@pytest.fixture(scope="module")
def sales(configured):
    return configured.create(template="sales", env={"REGION": "south"})


def test_a_session_starts_with_the_seed_and_a_count_of_one(configured):
    for _ in range(2):
        with configured.create(template="sales") as session:
            result = session.run("seeded += 1; seeded, open('seeded.txt').read()")
            assert (result["result"], result["execution_count"]) == ("(43, 'from the seed')", 1)
            session.run("open('seeded.txt', 'w').write('mine')")


def test_a_requests_env_goes_over_the_templates(sales):
    assert sales.value("[region_at_boot, os.environ['REGION'], os.environ['CURRENCY']]") == [
        "north",
        "south",
        "€",
    ]


def test_preloaded_modules_are_loaded_but_not_named(sales):
    loaded = sales.value("sorted({'colorsys', 'pandas'} & set(__import__('sys').modules))")
    assert loaded == ["colorsys"]
    assert not sales.value("'colorsys' in globals()")


def test_limits_and_names_come_from_the_template(configured, sales):
    described = sales.describe()
    assert (described["template"], described["limits"]["memory_mb"]) == ("sales", 512)
    assert configured.template("sales")["display_name"] == "Sales"


def test_a_mount_is_read_only_live_and_the_templates_own(configured, sales):
    for code in ("open('/data/shared/amounts.txt', 'a')", "open('/data/shared/new', 'w')"):
        error = sales.execute(code)["error"]
        assert error["evalue"].startswith((f"[Errno {errno.EROFS}]", f"[Errno {errno.EACCES}]"))
    assert sales.value("os.statvfs('/data/shared').f_flag & os.ST_RDONLY")
    (configured.folder / "shared/added.txt").write_text("added")
    assert sales.value("open('/data/shared/added.txt').read()") == "added"
    sales.act("hibernate")
    assert sales.value("total()") == 42
    with configured.create() as plain:
        assert plain.value("__import__('glob').glob('/data/*')") == []


@pytest.mark.parametrize(
    "template, cause",
    [
        ("raises", "the seed is wrong"),
        ("lacks-module", "no_such_module"),
        ("lacks-image", "cellgate image build"),
        ("lacks-kernel", "no-such-kernel"),
        ("lacks-ipykernel", "ipykernel"),
    ],
)
def test_a_template_that_cannot_start_says_why(configured, template, cause):
    response = configured.post("/v1/sessions", json={"template": template})
    assert not response.ok
    assert cause in response.json()["error"]["message"].replace(template, "")
    described = configured.template(template)
    assert cause in described["error"].replace(template, "") and not described["ready"]


def test_an_unknown_template_is_named(configured):
    response = configured.post("/v1/sessions", json={"template": "sails"})
    assert "sails" in refusal(response, 404)["message"]


def test_a_start_that_hangs_has_a_deadline(start_gateway):
    gateway = start_gateway("--start-timeout", 1, "--code", "while True: pass", "--preload=")
    response = gateway.post("/v1/sessions")
    assert not response.ok and "start_timeout" in response.json()["error"]["message"]
    assert gateway.sessions() == []


def test_pip_installs_an_uploaded_wheel(session):
    session.upload("greeting-1.0-py3-none-any.whl", make_wheel("WORD"))
    installed = session.run("%pip install --no-index greeting-1.0-py3-none-any.whl")
    assert "Successfully installed greeting-1.0" in installed["stdout"]
    assert session.value("__import__('greeting').WORD") == "hello"
    session.act("restart")
    assert session.value("__import__('greeting').WORD") == "hello"
