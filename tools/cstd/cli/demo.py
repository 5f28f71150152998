"""cstd demo."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from cstd.extras import require


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", file_okay=False)] = Path("demo"),
) -> None:
    """Denoise a brain image over HTTP with a throw-away library, and draw before and after."""
    require("all")
    from cstd.client import connect
    from cstd.evaluation.demo import run_demo

    with tempfile.TemporaryDirectory() as library, connect(None, Path(library)) as client:
        result = run_demo(client, output)
    typer.echo(f"Retrieved reference {', '.join(result.references)}")
    typer.echo(f"PSNR inside the head: {result.before:.1f} dB before, {result.after:.1f} dB after")
    typer.echo(f"See {output / 'before-after.png'} and {output / 'denoised.dcm'}")
