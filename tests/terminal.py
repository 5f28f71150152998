"""Runs cstd denoise in the tests' own process, which is much quicker than to start one."""

import json

from typer.testing import CliRunner

from cstd.cli import app
from servers import KEY


def denoise(service, source, output, *options):
    """The exit status, and the report's entries by name."""
    arguments = ["denoise", source, "-o", output, "--url", service.url, "--json", *options]
    run = CliRunner().invoke(
        app, [*map(str, arguments)], env={"CSTD_API_KEY": KEY}, catch_exceptions=False
    )
    return run.exit_code, {entry["name"]: entry for entry in json.loads(run.stdout)["entries"]}


def outcomes(entries):
    return {name: entry["code"] or entry["status"] for name, entry in entries.items()}


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
