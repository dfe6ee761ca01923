"""What reaches a client that is not a frontend: lines, encodings, help, progress and images."""

import base64
import io
import json
import random
import zipfile
from pathlib import Path

import pytest
import tqdm
from PIL import Image
from test_mcp import Wire, call_message
from test_notebooks import notebook, run

TEXT = "café\u2028a\u2029b\x85c"
PRINT = f"print({TEXT!r})"
BAR = "from tqdm.auto import tqdm\nfor _ in tqdm(range(3), desc='a<b'): pass"


@pytest.fixture(scope="module")
def shared(gateway):
    """A session that can import tqdm."""
    archive, folder = io.BytesIO(), Path(tqdm.__file__).parent
    with zipfile.ZipFile(archive, "w") as files:
        for path in folder.glob("*.py"):
            files.write(path, path.relative_to(folder.parent))
    with gateway.create() as made:
        made.upload("tqdm.zip", archive.getvalue())
        made.run("import sys; sys.path.append('tqdm.zip')")
        yield made


@pytest.fixture(scope="module")
def wire(shared):
    return Wire(shared.client, f"?session={shared.id}")


def events(response):
    """As requests decodes and splits them."""
    lines = (line.removeprefix("data: ") for line in response.text.splitlines())
    return [json.loads(line) for line in lines if line and not line.startswith(":")]


@pytest.mark.parametrize("accept", ["application/x-ndjson", "text/event-stream"])
def test_any_line_reader_sees_whole_events_in_utf8(shared, accept):
    for path, body in (
        (f"{shared.path}/execute", {"code": PRINT}),
        ("/v1/notebooks/run", {"notebook": notebook(PRINT), "session": shared.id}),
    ):
        response = shared.client.post(path, json=body, headers={"Accept": accept})
        assert response.encoding == "utf-8"
        texts = [each["text"] for each in events(response) if each["type"] == "stdout"]
        assert "".join(texts) == f"{TEXT}\n"


def test_mcp_and_the_verbs_keep_a_message_on_one_line(shared, wire):
    call, cli = call_message("run_code", code=PRINT), shared.client.cli
    (streamed,) = events(wire.stream(call))
    (line,) = cli("mcp", "-s", shared.id, input=json.dumps(call)).stdout.splitlines()
    for answer in (streamed, json.loads(line)):
        assert answer["result"]["content"][0]["text"] == f"{TEXT}\n"
    (line,) = cli("exec", "-s", shared.id, "-c", f"print('{TEXT}')", "--json").stdout.splitlines()
    assert json.loads(line)["stdout"] == f"{TEXT}\n"
    records = cli("audit", "--session", shared.id, "--json").stdout.splitlines()
    assert f"print('{TEXT}')" in [json.loads(record).get("code") for record in records]


def test_help_is_shown_without_a_pager(shared, wire):
    words = "Return the number of items in a container."
    text = wire.run("len?")
    assert words in text and "\x1b" not in text
    assert words in shared.run("len?")["outputs"][0]["data"]["text/plain"]
    assert words in shared.client.cli("exec", "-s", shared.id, "-c", "len?").stdout


def test_an_error_that_does_not_fail_the_cell_is_named(shared, wire):
    odd = "class Odd:\n    def _repr_html_(self): raise KeyError('colour')\n"
    done = shared.client.cli("exec", "-s", shared.id, "-c", f"{odd}display(Odd())")
    assert (done.returncode, done.stderr) == (0, "KeyError: 'colour'\n")
    assert "KeyError: 'colour'\n" in wire.run("display(Odd())")
    assert wire.run("Odd()", failing=True).count("KeyError: 'colour'") == 1


def test_widgets_show_their_last_state(shared, wire):
    (line,) = wire.run(BAR).splitlines()
    assert line.startswith("a<b: 100% 3/3")
    nested = "for _ in tqdm(range(2)):\n    for _ in tqdm(range(5), leave=False): pass"
    (line,) = wire.run(nested).splitlines()
    assert "2/2" in line
    assert "1/3" in wire.run("for i in tqdm(range(3), mininterval=0): 1 / (1 - i)", failing=True)
    slider = "import ipywidgets; s = ipywidgets.IntSlider(); display(s); s.value = 7"
    assert wire.run(slider) == "IntSlider(value=7)\n"
    (output,) = run(shared.client, notebook(BAR), session=shared.id).notebook.cells[0].outputs
    assert "3/3" in output.data["text/plain"]


def images(result):
    assert not result["isError"] and "not shown" not in result["content"][0]["text"], result
    files = [base64.b64decode(each["data"]) for each in result["content"][1:]]
    assert sum(map(len, files)) <= 600_000
    return [Image.open(io.BytesIO(file)).convert("RGB") for file in files]


def test_a_wide_figure_is_scaled_down(shared, wire):
    code = """import matplotlib.pyplot as plt
plt.figure(figsize=(WIDTH, 1), facecolor='red').add_axes((0, 0, 1, 1)).axis('off');"""
    for inches in (25, 90):
        result = wire.call("run_code", code=code.replace("WIDTH", str(inches)))
        (image,) = images(result)
        assert result["content"][0]["text"] == "[Image 1, scaled down]\n"
        assert 1950 < image.width <= 2000 and image.getpixel((1000, 5)) == (255, 0, 0)
    audit = shared.client.call("GET", f"/v1/audit?session={shared.id}&event=command")["records"]
    assert {each["event"] for each in audit} == {"command", "command.end"}


def test_heavy_images_share_the_room(wire):
    code = """import os; from PIL import Image
noise = [Image.frombytes('RGB', (n, n), os.urandom(3 * n * n)) for n in (900, 20, 400)]
display(*noise)"""
    result = wire.call("run_code", code=code)
    large, small, medium = images(result)
    assert large.width > 400 and (small.width, medium.width) == (20, 400)
    text = "[Image 1, scaled down]\n[Image 2]\n[Image 3, scaled down]\n"
    assert result["content"][0]["text"] == text


@pytest.mark.parametrize(
    "kind, options",
    [("PNG", {}), ("JPEG", {}), ("GIF", {}), ("WEBP", {}), ("WEBP", {"lossless": True})],
)
def test_a_large_image_file_is_scaled_down(shared, wire, kind, options):
    for size, shown in (((40, 2000), (40, 2000)), ((40, 4000), (20, 2000))):
        file = io.BytesIO()
        Image.new("RGB", size, "blue").save(file, kind, **options)
        shared.upload("-tall picture", file.getvalue())
        result = wire.call("read_file", path="-tall picture")
        (image,) = images(result)
        assert image.size == shown and image.getpixel((9, 9))[2] > 250
        assert ("scaled down" in result["content"][0]["text"]) == (size != shown)


def test_a_heavy_file_is_scaled_down_and_a_vast_one_harms_nothing(shared, wire):
    heavy, vast = io.BytesIO(), io.BytesIO()
    Image.frombytes("L", (1000, 1000), random.randbytes(10**6)).save(heavy, "PNG")
    shared.upload("heavy.png", heavy.getvalue())
    assert images(wire.call("read_file", path="heavy.png"))[0].width > 500
    Image.new("1", (12000, 12000)).save(vast, "PNG")
    shared.upload("vast.png", vast.getvalue())
    shared.run("kept = 1")
    assert "too large" in wire.text("read_file", True, path="vast.png")
    assert shared.value("kept") == 1
