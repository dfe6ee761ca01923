"""Code behaves in a session as it would in a kernel of its own on a machine of that size."""

from importlib import metadata
from importlib.resources import files
from urllib.parse import quote

import pytest
from harness import refusal
from wheels import pack_wheel

# Copies of one boot share it, and no two boots do.
BOOT = "hash('boot')"
USER_SITE = "__import__('site').getusersitepackages().partition('/.local/')[2]"
MB = 1 << 20


def install(session, package, version, modules, scripts=""):
    name = f"{package}-{version}-py3-none-any.whl"
    session.upload(name, pack_wheel(package, version, modules, scripts))
    result = session.run(f"%pip install --no-index {name}")
    assert f"Successfully installed {package}-{version}" in result["stdout"]


def command(session, text, **fields):
    result = session.act("commands", command=text, timeout=100, **fields)
    assert result["status"] == "ok", result
    return result["stdout"]


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.sleep(600)",
        "await asyncio.gather(asyncio.sleep(600), asyncio.Event().wait())",
        "await asyncio.sleep(0)\nwhile True: pass",
        "await asyncio.sleep(0)\ntime.sleep(600)",
        "async def spin():\n    while True: pass\nawait asyncio.create_task(spin())",
        "async def block(): time.sleep(600)\nawait asyncio.gather(block(), block())",
    ],
    ids=["sleep", "gather", "spin", "block", "spinning-task", "blocking-tasks"],
)
def test_a_time_out_during_top_level_await_keeps_the_variables(session, code):
    session.run("import asyncio, time; kept = 42")
    result = session.execute(code, timeout=0.3)
    assert (result["status"], result["state_lost"]) == ("timeout", False)
    assert session.run("await asyncio.sleep(0.01, kept)")["result"] == "42"


def test_an_installed_version_beats_the_preloaded_one(session):
    install(session, "pandas", "0.0.1", {"pandas/__init__.py": "__version__ = '0.0.1'"})
    session.act("restart")
    assert session.value("__import__('pandas').__version__") == "0.0.1"
    assert session.fork()[0].value("__import__('pandas').__version__") == "0.0.1"


def test_a_module_in_the_workspace_beats_a_preloaded_one_after_a_restart(session):
    boot = session.value(BOOT)
    session.upload("unrelated.py", "")
    session.act("restart")
    assert session.value(BOOT) == boot
    # pandas needs the real one, and must not keep the kernel from starting.
    session.upload("numpy.py", "WHOSE = 'mine'")
    session.act("restart")
    assert session.value("getattr(__import__('numpy'), 'WHOSE', None)") == "mine"


def test_an_installed_package_that_breaks_the_kernel_is_named_and_can_be_removed(session):
    session.upload("kept", b"data")
    session.upload(".local/" + session.value(USER_SITE) + "/tornado.py", "raise OSError('broken')")
    assert "broken" in refusal(session.client.post(f"{session.path}/restart"), 503)["message"]
    session.client.call("DELETE", f"{session.path}/files/.local?recursive=true", status=204)
    assert session.value("open('kept').read()") == "data"


def test_installed_programs_are_found(session):
    module = {"greet.py": "def main(): print('hello')"}
    install(session, "greet", "1.0", module, "greet = greet:main\npython3 = greet:main")
    assert command(session, "greet") == "hello\n"
    assert command(session, "bash -lc greet") == "hello\n"  # As E2B's SDKs run it.
    assert session.run("!greet")["stdout"].strip() == "hello"
    session.act("restart")  # The kernel is still the image's python3.
    assert session.value("__import__('subprocess').check_output(['greet'], text=True)") == "hello\n"


SIZES = """[__import__('psutil').virtual_memory().total,
    __import__('os').sysconf('SC_PHYS_PAGES') * __import__('mmap').PAGESIZE]"""


@pytest.mark.parametrize("limits", [{}, {"memory_mb": 512}], ids=["default", "own"])
def test_libraries_see_the_sessions_memory(gateway, limits):
    gateway.wait_for_pool()
    with gateway.create(limits=limits) as session:
        size = session.describe()["limits"]["memory_mb"] * MB
        assert session.value(SIZES) == [size, size]
        assert command(session, "head -1 /proc/meminfo").split()[1] == str(size >> 10)
        session.run("import psutil; before = psutil.virtual_memory().available")
        session.run("held = b'x' * (100 << 20)")
        assert 80 * MB < session.value("before - psutil.virtual_memory().available") < 130 * MB
        session.run("del held")
        session.act("hibernate")
        assert session.value(SIZES) == [size, size]


@pytest.mark.heavy
def test_duckdb_spills_and_lives(gateway):
    program = metadata.distribution("duckdb-cli").locate_file("duckdb_cli/duckdb")
    # Sorting these rows takes more than the session has.
    rows = "SELECT range AS i, repeat('x', 1000) || range AS s FROM range(600000) ORDER BY hash(i)"
    query = f"CREATE TABLE t AS {rows}; SELECT count(*), current_setting('threads') FROM t"
    with gateway.create(limits={"memory_mb": 512, "cpus": 1}) as session:
        session.upload("duckdb", program.read_bytes())
        run = 'chmod +x duckdb && ./duckdb -csv -noheader -c "$QUERY"'
        assert command(session, run, env={"QUERY": query}) == "600000,1\n"


@pytest.mark.parametrize(
    "zone, expected",
    [("Asia/Calcutta", "2023-11-15 03:43:20"), ("US/Eastern", "2023-11-14 17:13:20")],
)
def test_every_name_of_a_time_zone_applies(gateway, zone, expected):
    with gateway.create(env={"TZ": zone}) as session:
        assert (
            session.value("str(__import__('datetime').datetime.fromtimestamp(1.7e9))") == expected
        )
        assert command(session, "date -d @1700000000 '+%F %T'") == f"{expected}\n"


def test_variables_that_are_read_at_start_up_apply(gateway):
    # The interpreter, the C library, a library in Python and one in C++ each read one.
    cases = [
        ("PYTHONOPTIMIZE", "1", "sys.flags.optimize", 1),
        ("LC_ALL", "POSIX", "sys.flags.utf8_mode", 1),
        ("NUMPY_MADVISE_HUGEPAGE", "1", "numpy._core.multiarray._get_madvise_hugepage()", True),
        (
            "ARROW_DEFAULT_MEMORY_POOL",
            "system",
            "pyarrow.default_memory_pool().backend_name",
            "system",
        ),
    ]
    found = {}
    for name, value, expression, _ in cases:
        with gateway.create(env={name: value}) as session:
            session.run(f"import {expression.partition('.')[0]}")
            found[name] = session.value(expression)
    assert found == {name: expected for name, _, _, expected in cases}


def test_a_kernel_boots_with_warnings_as_errors(gateway):
    with gateway.create(env={"PYTHONWARNINGS": "error"}) as session:
        assert session.execute("import warnings; warnings.warn('x')")["status"] == "error"
        assert session.run("await __import__('asyncio').sleep(0, 1)")["result"] == "1"


def test_only_a_variable_that_the_boot_read_costs_a_boot(start_gateway):
    gateway = start_gateway()  # It takes the template and its inputs from the stored record.
    env = {"TZ": "Asia/Tokyo", "API_KEY": "x", "KERNEL_USERNAME": "x", "OMP_NUM_THREADS": "1"}
    assert gateway.create(env=env).value(BOOT) == gateway.create().value(BOOT)
    assert (
        gateway.create(env={"PYTHONHASHSEED": "0"}).value(
            "__import__('sys').flags.hash_randomization"
        )
        == 0
    )


def test_a_pool_without_a_snapshot_heeds_variables_too(start_gateway):
    gateway = start_gateway("--runtime", "crun", "--pool", 1, "--preload=", prepared=False)
    gateway.wait_for_pool()
    assert (
        gateway.create(env={"PYTHONOPTIMIZE": "2"}).value("__import__('sys').flags.optimize") == 2
    )


@pytest.mark.parametrize(
    "path, code",
    [
        ("matplotlibrc", ""),
        ("style.rc", "import os; os.environ['MATPLOTLIBRC'] = 'style.rc'"),
    ],
    ids=["upload", "variable"],
)
def test_matplotlib_reads_its_settings_at_the_sessions_first_import(session, path, code):
    session.upload(path, "lines.linewidth: 7\n")
    session.run(code)
    result = session.run("import pandas; pandas.Series([1, 2]).plot().lines[0].get_linewidth()")
    assert (result["result"], result["stderr"]) == ("7.0", "")
    assert any("image/png" in output.get("data", {}) for output in result["outputs"])


def test_matplotlib_finds_an_uploaded_font(session):
    font = files("matplotlib") / "mpl-data/fonts/ttf/cmr10.ttf"
    session.upload(".fonts/own.ttf", font.read_bytes())
    session.run("from matplotlib.font_manager import fontManager")
    assert session.value("sum('/.fonts/own' in font.fname for font in fontManager.ttflist)") >= 1


def test_a_module_that_changes_within_a_second_runs_its_new_code(session):
    def upload(number):
        session.upload("module.py", f"VALUE = {number}")
        session.run("os.utime('module.py', (0, 1e9))")  # As when both come in the same second.

    session.run("import importlib, os")
    for number in (1, 2):
        upload(number)
        assert session.value("importlib.reload(__import__('module')).VALUE") == number
        assert command(session, "python3 -c 'import module; print(module.VALUE)'") == f"{number}\n"
    session.run("open('module.py', 'w').write('VALUE = 3'); os.utime('module.py', (0, 1e9))")
    assert session.value("importlib.reload(__import__('module')).VALUE") == 3


@pytest.mark.parametrize("method", ["_repr_html_", "_repr_mimebundle_", "__repr__"])
def test_a_failing_formatter_is_named(session, method):
    session.run(f"class Odd:\n    def {method}(self, **_): raise KeyError('colour')")
    for code in ("Odd()", "await __import__('asyncio').sleep(0, Odd())"):
        error = session.execute(code)["error"]
        assert (error["ename"], error["evalue"]) == ("KeyError", "'colour'")
        assert "KeyError" in "".join(error["traceback"])
        assert session.run("await __import__('asyncio').sleep(0, 1)")["result"] == "1"


def test_numbers_that_json_lacks_become_null_without_noise(session):
    result = session.run(
        "import numpy\n"
        "data = {'a': float('nan'), 'b': (1.5, -numpy.inf), 'c': {2: numpy.float32('nan')}}\n"
        "display({'application/json': data}, raw=True)"
    )
    assert result["stderr"] == ""
    assert [output["data"] for output in result["outputs"]] == [
        {"application/json": {"a": None, "b": [1.5, None], "c": {"2": None}}}
    ]


def test_a_fork_keeps_a_workbook_that_an_upload_replaced(session):
    session.run(
        "import pandas\n"
        "for name, cell in ('book', 'old'), ('next', 'a newer one'):\n"
        "    pandas.DataFrame({'x': [cell]}).to_excel(f'{name}.xlsx')\n"
        "book = pandas.ExcelFile('book.xlsx')"
    )
    session.upload("book.xlsx", session.download("next.xlsx"))
    with session.fork()[0] as copy:
        for each in (copy, session):
            assert each.value("book.parse().x[0]") == "old"
            assert each.value("pandas.read_excel('book.xlsx').x[0]") == "a newer one"


def test_replaced_files_keep_their_offsets_and_mappings_through_hibernation(session):
    for name in ("read", "log", "shared", "private"):
        session.upload(name, b"0123456789")
    session.run(
        "import mmap, os\n"
        "read = os.open('read', os.O_RDONLY); twin = os.dup(read); os.read(read, 2)\n"
        "log = open('log', 'a'); file = open('shared', 'r+b', 0)\n"
        "shared = mmap.mmap(file.fileno(), 0)\n"
        "private = mmap.mmap(os.open('private', os.O_RDONLY), 0, access=mmap.ACCESS_COPY)\n"
        "private[:1] = b'P'"
    )
    for name in ("read", "log", "shared", "private"):
        session.upload(name, b"new")
    session.act("hibernate")
    session.run("shared[:1] = b'S'; print('more', file=log, flush=True)")
    held = "[os.read(read, 2), os.read(twin, 2), file.read(3), private[:3]]"
    assert session.value(f"list(map(bytes.decode, {held}))") == ["23", "45", "S12", "P12"]
    assert {session.download(name) for name in ("read", "log", "shared", "private")} == {b"new"}


def test_a_fork_keeps_a_loaded_library_that_was_replaced(session):
    session.run(
        "import ctypes, glob, shutil\n"
        "shutil.copy(glob.glob('/usr/lib/*/libz.so.1')[0], 'own.so')\n"
        "library = ctypes.CDLL('./own.so')"
    )
    session.upload("own.so", b"the next version")
    with session.fork()[0] as copy:
        for each in (copy, session):
            assert each.value("library.adler32(1, b'a', 1)") == 0x620062


def test_files_that_keep_their_names_stay_mapped_through_saves(session):
    names = ["plain", "two  spaces", "line\nbreak"]
    session.run(
        f"import numpy; names = {names}\n"
        "arrays = [numpy.memmap(name, mode='w+', shape=1) for name in names]\n"
        "held = open('other', 'w')"
    )
    for number in (1, 2):
        session.upload("other", b"new")
        session.act("hibernate")
        session.run(f"for array in arrays: array[0] = {number}; array.flush()")
        session.run("held = open('other')")
        assert {session.download(quote(name)) for name in names} == {bytes([number])}


def test_a_replaced_file_that_another_process_holds_refuses_the_fork_and_loses_nothing(session):
    session.upload("held", b"old")
    session.run(
        "import subprocess; held = open('held')\n"
        "child = subprocess.Popen(['sleep', '600'], stdin=held)"
    )
    session.upload("held", b"new")
    error = refusal(session.client.post(f"{session.path}/fork"), 409)
    assert error["code"] == "cannot_snapshot" and "/workspace/held" in error["message"]
    session.run("child.kill(); child.wait()")
    with session.fork()[0] as copy:
        assert copy.value("held.read()") == "old"
