"""What a kernel's output may do in JupyterLab's page, and what reaches it behind --gateway-url."""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import bokeh
import nbformat
import pytest
from harness import Gateway, wait_for
from lab import browser_page, jupyterlab, photograph
from playwright.sync_api import Locator, Page, Route, expect

pytestmark = pytest.mark.client

BOKEH = Path(bokeh.__file__).parent
CONFIG = f"""
[template plain]
image = python3
preload =
mount.packages = {BOKEH.parent}
tenants = *

[template trusted]
image = python3
preload =
trusted_output = yes
"""
# Each script writes its name into the page's own window if it can, and says that it has run.
START = """
import sys; sys.path.append("/data/packages")
import io, os
import ipywidgets as w
from IPython.display import *

def script(name):
    attempt = f"try{{top.escaped=`${{top.escaped??''}} {name}`}}catch{{}}"
    return f"{attempt};document.body.append(`ran-`+`{name}`)"

def tag(name):
    return f'<img src="data:," onerror="{script(name)}">'

def noise(side):
    from PIL import Image as Picture
    out = io.BytesIO()
    picture = Picture.frombytes("RGB", (side, side), os.urandom(3 * side * side))
    picture.save(out, "png", compress_level=0)
    return out.getvalue()
"""
SCRIPTS = {
    "html": "HTML(f'<script>{script(\"html\")}</script>')",
    "handler": "HTML(tag('handler'))",
    "markdown": "Markdown('*text* ' + tag('markdown'))",
    "update": "display(HTML('<b>first</b>'), display_id=True).update(HTML(tag('update')))",
    "pager": "get_ipython().payload_manager.write_payload("
    "dict(source='page', start=0, data={'text/html': tag('pager')}))",
    "widget": "w.HTML(tag('widget'))",
    "later": "later = w.HTML('first'); display(later); later.value = tag('later')",
    "captured": "out = w.Output(); display(out)\nwith out: display(HTML(tag('captured')))",
    "appended": "out = w.Output(); out.append_display_data(HTML(tag('appended'))); out",
}


class Notebook:
    """Runs one cell at a time, since JupyterLab draws only those that are in view."""

    def __init__(self, page: Page, names: list[str]) -> None:
        self.page, self.names = page, names

    def run(self, name: str) -> Locator:
        cell = self.page.locator(f".jp-Cell[data-windowed-list-index='{self.names.index(name)}']")
        cell.locator(".jp-InputPrompt").click()
        self.page.keyboard.press("Control+Enter")
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]:"))
        return cell.locator(".jp-Cell-outputArea")

    @property
    def escaped(self) -> list[str]:
        return self.page.evaluate("window.escaped ?? ''").split()


def frame_in(output: Locator) -> Locator:
    return output.locator("iframe").first.content_frame.locator("body")


def expect_picture(picture: Locator, width: int) -> None:
    expect(picture).to_have_js_property("naturalWidth", width)
    expect(picture).to_be_visible()


def serve_bokeh(route: Route) -> None:
    name = re.sub(r"-[\d.]+\.min", ".min", route.request.url.rsplit("/", 1)[1])
    route.fulfill(path=BOKEH / "server/static/js" / name)


@pytest.fixture(scope="module")
def templates(module_gateway: Callable[..., Gateway]) -> Gateway:
    return module_gateway(config=CONFIG)


@contextlib.contextmanager
def notebook(
    gateway: Gateway, folder: Path, template: str, cells: dict[str, str]
) -> Iterator[Notebook]:
    tenant = gateway.tenant(secrets.token_hex(4))
    cells = {"start": START} | cells
    with jupyterlab(tenant, folder, list(cells.values()), template) as url, browser_page() as page:
        page.route("https://cdn.bokeh.org/**", serve_bokeh)
        page.goto(url)
        (session,) = wait_for(tenant.sessions, "a kernel")
        expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_attached()
        opened = Notebook(page, list(cells))
        opened.run("start")
        with session:
            yield opened


def test_output_runs_no_script_in_the_page_and_still_draws(
    templates: Gateway, tmp_path: Path
) -> None:
    cells = SCRIPTS | {
        "javascript": "Javascript(script('javascript'))",
        "svg": """SVG(f'<svg xmlns="http://www.w3.org/2000/svg" onload="{script("svg")}"/>')""",
        "links": r"""display(Markdown("[link](javascript:top.escaped='link')"))
display(Latex(r"$\href{javascript:top.escaped='latex'}{formula}$"))
display(HTML(r"<p>$&#92;href{javascript:top.escaped='entity'}{formula}$</p>"))""",
        "description": "w.Checkbox(description=tag('description'), description_allow_html=True)",
        "linked": "text, shown = w.Text(tag('linked')), w.HTML()\n"
        "w.jsdlink((text, 'value'), (shown, 'value')); w.VBox([text, shown])",
        "typed": "print(text.value == tag('linked') + '!')",
        "joined": "box, copy = w.Text(tag('joined').replace('<', '<\\n')), w.HTML()\n"
        "w.jsdlink((box, 'value'), (copy, 'value')); w.VBox([box, copy])",
        "module": "from traitlets import Unicode\nclass Other(w.DOMWidget):\n"
        "    _view_name = _model_name = _model_module = _view_module = "
        "Unicode('other').tag(sync=True)\nOther()",
        "styler": "import pandas as pd\n"
        "pd.DataFrame({'a': [7]}).style.set_properties(color='rgb(1, 2, 3)')",
        # As Figure.show does, which also wants nbformat and so a compiled module of the host's.
        "plotly": "from plotly.io import renderers\nrenderers['notebook'].activate()\n"
        "figure = {'data': [{'type': 'bar', 'y': [1, 3, 2]}]}\n"
        "display(renderers['notebook'].to_mimebundle(figure), raw=True)",
        "bokeh": "from bokeh.plotting import figure, output_notebook, show\noutput_notebook()\n"
        "plot = figure(height=300); plot.line([1, 2, 3], [1, 3, 2]); show(plot)",
    }
    with notebook(templates, tmp_path, "plain", cells) as lab:
        for name in [*SCRIPTS, "javascript", "svg"]:
            output = lab.run(name)
            if name == "javascript":
                expect(output).to_contain_text("a script in this output was not passed on")
                continue
            # A script that has reached the page ends the wait too.
            wait_for(lambda output=output: output.locator("iframe").count() or lab.escaped, name)
            assert lab.escaped == []
            expect(frame_in(output)).to_contain_text(f"ran-{name}")

        links = lab.run("links")
        expect(links.locator("mjx-container")).to_have_count(1)
        expect(frame_in(links).get_by_text("link")).to_be_visible()
        assert not links.evaluate(
            """area => [...area.querySelectorAll('*')].flatMap(each => [...each.attributes])
            .filter(each => each.localName == 'href' && /javascript/.test(each.value)).length"""
        )

        expect(lab.run("description")).to_contain_text("onerror")
        linked = lab.run("linked")
        expect(linked.locator(".widget-html-content")).to_contain_text("onerror")
        linked.locator("input").press("End")
        linked.locator("input").press("!")
        expect(linked.locator(".widget-html-content")).to_contain_text(">!")
        expect(lab.run("typed")).to_contain_text("True")
        joined = lab.run("joined")
        joined.locator("input").press("End")
        joined.locator("input").press("!")
        expect(joined.locator(".widget-html-content")).to_contain_text(">!")
        expect(lab.run("module")).to_contain_text("not one of ipywidgets' own")

        expect(lab.run("styler").locator("td")).to_have_css("color", "rgb(1, 2, 3)")
        expect(frame_in(lab.run("plotly")).locator(".bars .point")).to_have_count(3)
        photograph(lab.page, "plotly")
        expect(frame_in(lab.run("bokeh")).locator(".bk-Canvas canvas").first).to_be_visible()
        photograph(lab.page, "bokeh")
        assert lab.escaped == []


def test_trusted_output_runs_in_the_page(templates: Gateway, tmp_path: Path) -> None:
    """This also shows that each of the scripts above would reach the page."""
    cells = SCRIPTS | {"javascript": "Javascript(script('javascript'))"}
    with notebook(templates, tmp_path, "trusted", cells) as lab:
        for name in cells:
            lab.run(name)
            wait_for(lambda name=name: name in lab.escaped, name)


def test_large_and_binary_output_arrives_behind_gateway_url(
    templates: Gateway, tmp_path: Path
) -> None:
    cells = {
        "image": "image = w.Image(value=noise(30)); image",
        "change": "image.value = noise(40); image.width = 80",
        "upload": "upload = w.FileUpload(); upload",
        "uploaded": "print(bytes(upload.value[0].content) == bytes(range(256)))",
        "picture": "Image(noise(2000))",
        "json": "JSON({'text': 'x' * 11_000_000})",
        "huge": "display({'text/plain': 'x' * 70_000_000}, raw=True)",
        "end": "print(6 * 7)",
    }
    with notebook(templates, tmp_path, "plain", cells) as lab:
        image = lab.run("image").locator("img")
        expect_picture(image, 30)
        lab.run("change")
        expect_picture(image, 40)
        expect(image).to_have_attribute("width", "80")

        button = lab.run("upload").get_by_text("Upload (0)")
        with lab.page.expect_file_chooser() as chooser:
            button.click()
        chooser.value.set_files({"name": "all.bin", "mimeType": "", "buffer": bytes(range(256))})
        expect(lab.page.get_by_text("Upload (1)")).to_be_visible()
        expect(lab.run("uploaded")).to_contain_text("True")

        # A page that is loaded again asks the kernel for all of its widgets.
        lab.page.keyboard.press("Control+s")
        saved = tmp_path / "work/sales.ipynb"

        def is_saved():
            with contextlib.suppress(nbformat.reader.NotJSONError):  # It is written in place.
                return nbformat.read(saved, 4).cells[4].outputs

        wait_for(is_saved, "the notebook to be saved")
        lab.page.reload()
        expect_picture(image, 40)

        expect_picture(frame_in(lab.run("picture")).locator("img"), 2000)
        photograph(lab.page, "picture")
        expect(lab.run("json")).to_contain_text("bytes were left out")
        expect(lab.run("huge")).to_contain_text("max_message_mb is 64")
        expect(lab.run("end")).to_contain_text("42")
