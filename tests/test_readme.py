"""The README's commands, as a newcomer types them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scans import parsed
from servers import ROOT, Server, isolated_program

START, DENOISE, SERVE, CALL = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def test_the_commands_work_in_order(tmp_path):
    isolated_program("curl")  # For the README's fixed port.
    for name in ("Makefile", "README.md", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    # The install that runs this test stands in for a new one, and `make test` only collects.
    (tmp_path / ".venv").mkdir()
    for entry in Path(sys.prefix).iterdir():
        if entry.name != "installed":
            (tmp_path / ".venv" / entry.name).symlink_to(entry)
    (tmp_path / ".venv/installed").touch()
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    given = {
        "CSTD_DATA_DIR": tmp_path / "library",
        "ARGS": "--collect-only tests/test_readme.py",
        "MAKEFLAGS": "",
    }

    def run(commands):
        subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=os.environ | given, check=True)

    run(START + DENOISE)
    serve = f"cd {tmp_path} && . .venv/bin/activate && exec {SERVE}"
    with Server(["bash", "-c", serve], 8000, given):
        run(CALL)
    assert (tmp_path / "demo/before-after.png").stat().st_size
    assert (tmp_path / "preview.png").stat().st_size
    assert (tmp_path / "denoised.dcm").read_bytes() == (tmp_path / "by-http.dcm").read_bytes()
    assert parsed((tmp_path / "denoised.dcm").read_bytes()).ImageType[0] == "DERIVED"
