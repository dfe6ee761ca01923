"""A package for pip to install."""

import io
import zipfile


def make_wheel(name="TEXT"):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as wheel:
        wheel.writestr("greeting.py", f"{name} = 'hello'\n")
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"greeting-1.0.dist-info/{file}", text)
    return out.getvalue()
