"""Collects scores, and writes them as tables, box plots and panels."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cstd.evaluation.metrics import over_subjects
from cstd.evaluation.panels import side_by_side
from cstd_denoising.imaging.intensity import Pixels

Cell = dict[str, list[float]]
"""Scores by subject."""


class Results:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.tables: dict[str, dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))

    def add(self, table: str, row: str, column: str, subject: str, score: float) -> None:
        self.tables[table][row].setdefault(column, {}).setdefault(subject, []).append(score)

    def panel(self, name: str, rows: Sequence[Mapping[str, Pixels]]) -> None:
        side_by_side(*rows).save(self.folder / f"{name}.png")

    def box_plot(self, table: str, name: str) -> None:
        rows, columns = self.tables[table], self._columns(table)
        figure = Figure((4 * len(columns) + 2, 0.4 * len(rows) + 1.5), layout="constrained")
        figure.suptitle(table)
        for column, axes in zip(
            columns, figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], strict=True
        ):
            scores = [
                np.concatenate([[], *cells.get(column, {}).values()]) for cells in rows.values()
            ]
            axes.boxplot(scores[::-1], orientation="horizontal")
            axes.set_title(column)
        axes.set_yticks(range(1, len(rows) + 1), [*rows][::-1], parse_math=False)
        figure.savefig(self.folder / f"{name}.png", dpi=110)

    def write(self) -> str:
        """Writes report.md, which it returns, and scores.csv, in which subjects are numbers."""
        report = "\n".join(map(self._markdown, self.tables))
        (self.folder / "report.md").write_text(report, "utf-8")
        numbers: dict[str, int] = {}
        with (self.folder / "scores.csv").open(
            "w", encoding="utf-8", errors="replace", newline=""
        ) as file:
            writer = csv.writer(file)
            writer.writerow(["table", "row", "column", "subject", "score"])
            writer.writerows(
                [
                    *map(_as_text, (table, row, column)),
                    numbers.setdefault(subject, len(numbers) + 1),
                    score,
                ]
                for table, rows in self.tables.items()
                for row, cells in rows.items()
                for column, cell in cells.items()
                for subject, scores in cell.items()
                for score in scores
            )
        return report

    def _columns(self, table: str) -> list[str]:
        return list({column: None for cells in self.tables[table].values() for column in cells})

    def _markdown(self, table: str) -> str:
        columns = self._columns(table)
        lines = [["", *map(_escaped, columns)], ["---"] * (len(columns) + 1)]
        for row, cells in self.tables[table].items():
            lines.append(
                [_escaped(row), *(_figure(cells[c]) if c in cells else "" for c in columns)]
            )
        return f"## {table}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _as_text(label: str) -> str:
    """A spreadsheet would take it for a formula if it began with one of these."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label


def _escaped(label: str) -> str:
    """A file's name can hold anything, and must end neither its cell nor its row."""
    printable = "".join(c if c.isprintable() else " " for c in label)
    return re.sub(r"[\\|<&\[`*]", r"\\\g<0>", printable)


def _figure(cell: Cell) -> str:
    mean, half_width = over_subjects(cell)
    digits = 3 if abs(mean) < 1 else 2
    return f"{mean:.{digits}f}" + ("" if np.isnan(half_width) else f" ± {half_width:.{digits}f}")
