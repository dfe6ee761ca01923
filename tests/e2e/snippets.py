"""The code blocks of the manual, for tests that run them."""

import os
import re

from harness import BUILD, ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def with_program(environment):
    """The same variables, with the build folder first on the PATH."""
    return environment | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
