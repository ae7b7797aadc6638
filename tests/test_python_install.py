#!/usr/bin/python3
"""Installing the Python package in a new virtual environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.host import SOURCE, output
from support.package import PYTHON, Case

PROJECT = SOURCE / "bindings/python"
HELLO = (SOURCE / "examples/python/hello.py").read_text()


class Install(Case):
    def setUp(self):
        self.env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "SPACE_LIBEXEC")}
        self.env["CFLAGS"] = "-O0"  # only to build sooner
        self.venv = self.folder / self._testMethodName
        output(sys.executable, "-m", "venv", "--without-pip", self.venv)

    def pip(self, *args):
        command = PYTHON, "-m", "pip", "--python", self.venv / "bin/python", "install", "--quiet"
        output(*command, *args, env=self.env, cwd=self.folder)

    def python(self, program, **env):
        return subprocess.run(
            [self.venv / "bin/python", "-c", program],
            env=self.env | env,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )

    def assert_works(self):
        done = self.python(HELLO + "import libspace; print(libspace.__file__)")
        self.assertEqual(done.stdout.splitlines()[:1], ["42"], done.stderr)
        self.assertIn(str(self.venv), done.stdout)

    def build_wheel(self, **env):
        options = "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", self.folder
        return subprocess.run(
            [PYTHON, "-m", "pip", "wheel", *options, PROJECT],
            env=self.env | env,
            capture_output=True,
            text=True,
        )

    def assert_asks_for(self, package, file, library, program):
        """The loader really fails, since the file asks for a version that there is not."""
        [path] = self.venv.glob(f"lib/*/site-packages/libspace/_built/{file}")
        whole = path.read_bytes()
        path.write_bytes(whole.replace(library, library[:-1] + b"9"))
        self.assertRegex(self.python(program).stderr, f"apt-get install .*{package}")
        path.write_bytes(whole)

    def test_wheel(self):
        built = self.build_wheel()
        self.assertEqual(built.returncode, 0, built.stderr)
        self.pip(*self.folder.glob("libspace-*-py3-none-linux_x86_64.whl"))
        self.assert_works()
        command = self.venv / "bin/space", "run", "--", "uname", "-s"
        self.assertEqual(output(*command, env=self.env, stdin=subprocess.DEVNULL), "Linux\n")
        self.assertTrue(list(self.venv.glob("lib/*/site-packages/libspace/py.typed")))
        helpers = {path.name for path in self.venv.glob("lib/*/*/libspace/_built/libexec/*/*")}
        self.assertLessEqual({"space-keeper", "space-gateway", "space-node"}, helpers)

        self.assertIn(
            "apt-get install qemu-system-x86",
            self.python(HELLO, SPACE_QEMU="/none", PATH="/none").stderr,
        )
        self.assert_asks_for("libcjson1", "lib/libspace.so.0", b"libcjson.so.1", HELLO)
        self.assert_asks_for("libcap2", "libexec/*/space-worker", b"libcap.so.2", HELLO)
        load = "import libspace; libspace.Manager().images.load('x', '/bin/sh')"
        self.assert_asks_for("libarchive13", "libexec/*/space-image", b"libarchive.so.13", load)

    def test_from_git(self):
        if not (SOURCE / ".git").exists() or not shutil.which("git"):
            self.skipTest("this is no git checkout, or git is missing")
        if os.environ.get("SPACE_TEST_BRIEF"):
            self.skipTest("make test builds the wheel, and make test-slow runs this")
        self.pip(f"git+file://{SOURCE}#subdirectory=bindings/python")
        self.assert_works()

    def test_building_without_a_system_package(self):
        for folder in output("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":"):
            for path in Path(folder).glob("*.pc"):
                if path.stem != "libseccomp":
                    shutil.copy(path, self.venv)
        failed = self.build_wheel(PKG_CONFIG_LIBDIR=str(self.venv))
        self.assertIn("sudo apt-get install libseccomp-dev\n", failed.stderr)
