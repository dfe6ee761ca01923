"""Packages for pip to install."""

import io
import zipfile


def pack_wheel(package, version, modules, scripts=""):
    """`modules` maps paths to their text, and `scripts` has the lines of console_scripts."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as wheel:
        for path, text in modules.items():
            wheel.writestr(path, text)
        for file, text in {
            "METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": f"[console_scripts]\n{scripts}",
            "RECORD": "",
        }.items():
            wheel.writestr(f"{package}-{version}.dist-info/{file}", text)
    return out.getvalue()


def make_wheel(name="TEXT"):
    return pack_wheel("greeting", "1.0", {"greeting.py": f"{name} = 'hello'\n"})
