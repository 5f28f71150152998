"""The cstd command."""

import sys

import typer
from pydantic import ValidationError

from cstd.cli import bench, bridge, demo, denoise, evaluate, references, serve, train
from cstd_shared.errors import CstdError, describe

app = typer.Typer(
    help="MRI denoising by Cross-Subject Transformer Denoising. Not a certified medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(denoise.denoise)
app.add_typer(references.app, name="library")
app.add_typer(bridge.app, name="bridge")
app.command()(demo.demo)
app.command()(train.prepare)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(bench.bench)


def main() -> None:
    try:
        app()
    except ValidationError as error:
        sys.exit(f"cstd: {describe(error.errors())}")
    except (CstdError, OSError) as error:
        sys.exit(f"cstd: {error}")
