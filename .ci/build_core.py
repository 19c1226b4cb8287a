"""Hatchling's hook that compiles the per-event core. Without a C compiler, the source serves."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

CORE = "streamcm.counting.live"
FOLDER = Path(*CORE.split("."))


class CompileCore(BuildHookInterface):
    def initialize(self, version, build_data):
        self._work = work = Path(tempfile.mkdtemp())
        core = runpy.run_path(str(Path(self.root, FOLDER, "__init__.py")))
        (work / FOLDER).mkdir(parents=True)
        for folder in (FOLDER, *FOLDER.parents[:-1]):
            (work / folder / "__init__.py").touch()
        for source in core["SOURCES"]:
            shutil.copy(source, work / FOLDER)
        command = [sys.executable, __file__, "build_ext", "--inplace"]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        if done.returncode:
            self.app.display_warning(f"streamcm's core stays uncompiled:\n{done.stderr[-2000:]}")
            return
        built = [file for file in (work / FOLDER).iterdir() if file.suffix in (".so", ".pyd")]
        key = "force_include_editable" if version == "editable" else "force_include"
        build_data[key].update({str(file): f"{core['BUILD']}/{file.name}" for file in built})
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self._work, ignore_errors=True)


def with_docstrings(generated, sources):
    """mypyc keeps only the signature of a method, so `help` would have nothing more to show."""
    for source in sources:
        for owner in ast.parse(source.read_text(encoding="utf-8")).body:
            for method in owner.body if isinstance(owner, ast.ClassDef) else ():
                if isinstance(method, ast.FunctionDef) and (text := ast.get_docstring(method)):
                    entry = rf'(CPyPy_\w*_{owner.name}___{method.name},[^;]*?\\n--\\n\\n)"'
                    escaped = "".join(f"\\{byte:03o}" for byte in text.encode())
                    generated = re.sub(
                        entry, lambda m, e=escaped: f'{m[1]}{e}"', generated, count=1
                    )
    return generated


def compile_core():
    from mypyc.build import mypycify
    from setuptools import setup

    sources = sorted(FOLDER.glob("[a-z]*.py"))
    options = ["--ignore-missing-imports", "--follow-imports=skip", f"--cache-dir={os.devnull}"]
    modules = mypycify([*options, *map(str, sources)], group_name=f"{CORE}.core", debug_level="0")
    for file in Path("build").rglob("__native*.c"):
        file.write_text(with_docstrings(file.read_text(encoding="utf-8"), sources), "utf-8")
    setup(name="core", ext_modules=modules, packages=[])


if __name__ == "__main__":
    compile_core()
