"""Reads and extends labels files, which are CSV as people and spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar, get_args

from msgspec import Struct

from turnwatch.calibration.saving import save
from turnwatch.core.errors import UsageError
from turnwatch.core.events import Ending
from turnwatch.files.text import read_text

T = TypeVar("T")

# What the sidecar did to a run. An exempt run was chosen at random to be left alone.
Intervention = Literal["exempt", "nudged", "stopped"]

COLUMNS = ("file", "run", "task", "solved", "ended")
DELIMITERS = ",;\t|"
# Spreadsheets save booleans in their user's language.
_YES = "true t yes y 1 1.0 1,0 solved resolved wahr vrai verdadero verdadeiro vero waar истина"
_NO = "false f no n 0 0.0 0,0 failed unresolved falsch faux falso onwaar ложь"
_SOLVED = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_ENDINGS: dict[str, Ending] = {name: name for name in get_args(Ending)}
_INTERVENTIONS: dict[str, Intervention] = {name: name for name in get_args(Intervention)}
BLANK = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
# A spreadsheet would run these as formulas, or round a run id that looks like a number.
_UNSAFE = re.compile(r"['=+\-@\s]|\d{12,}$|\d+e\d+$")


class Label(Struct, frozen=True, kw_only=True):
    file: Path  # absolute
    run: str = ""  # an id or a number; empty for every run of the file
    task: str = ""
    solved: bool | None  # None where the row is not filled in yet
    ended: Ending | None = None
    intervention: Intervention | None = None
    line: int = 0


class Sheet(Struct):
    delimiter: str
    rows: list[list[str]]
    lines: list[int]  # on which each row ends
    header: int  # its index, below any title

    @property
    def columns(self) -> list[str]:
        return [cell.strip().lower() for cell in self.rows[self.header]]

    def body(self) -> Iterator[tuple[int, list[str], dict[str, str]]]:
        """Yields each row below the header: its line, its cells, and those cells by column."""
        columns, start = self.columns, self.header + 1
        for line, row in zip(self.lines[start:], self.rows[start:], strict=True):
            yield line, row, {name: _unguarded(c) for name, c in zip(columns, row, strict=False)}

    def check_width(self, row: list[str]) -> None:
        if any(cell.strip() for cell in row[len(self.rows[self.header]) :]):
            raise ValueError(f"more cells than columns; quote any {self.delimiter!r}")


def read_labels(path: Path) -> list[Label]:
    sheet, labels = _read_sheet(path), []
    for line, row, cells in sheet.body():
        file = cells.get("file", "")
        if not any(cells.values()) or file.startswith("#") or file.lower() == "file":
            continue
        try:
            sheet.check_width(row)
            labels.append(_label(cells, path.parent, line))
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
    return labels


def existing_labels(path: Path) -> list[Label]:
    return [] if _is_new(path) else read_labels(path)


def add_labels(path: Path, labels: Sequence[Label]) -> None:
    """Add rows, and keep every row and column that the file has."""
    if not labels and path.exists():
        return
    sheet = Sheet(",", [list(COLUMNS)], [], 0) if _is_new(path) else _read_sheet(path)
    for label in labels:
        cells = _cells(label, absolute(path.parent))
        sheet.rows[sheet.header] += [name for name in cells if name not in sheet.columns]
        sheet.rows.append([_guarded(cells.get(name, "")) for name in sheet.columns])
    # Opened with another delimiter, a cell that is not quoted could split into a formula.
    splits = any(d in cell for row in sheet.rows for cell in row for d in DELIMITERS)
    text = io.StringIO()
    quoting: Literal[0, 1] = csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=sheet.delimiter, lineterminator="\n", quoting=quoting).writerows(
        sheet.rows
    )
    # Excel needs the mark to read anything but ASCII.
    save(path, ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue())


def _is_new(path: Path) -> bool:
    return not path.is_file() or not read_text(path).strip()


def _read_sheet(path: Path) -> Sheet:
    if sheet := find_sheet(path, read_text(path), keys=("file",)):
        return sheet
    raise UsageError(f"{path}: not a labels file: no row names the columns `file` and `solved`")


def find_sheet(path: Path, text: str, keys: Sequence[str]) -> Sheet | None:
    """Finds the table whose header has `solved` and one of the `keys`."""
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            numbered = [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise UsageError(f"{path}, line {reader.line_num}: not CSV: {error}") from None
        sheet = Sheet(delimiter, [row for _, row in numbered], [n for n, _ in numbered], 0)
        for header in range(len(numbered)):
            sheet.header = header
            if "solved" in sheet.columns and not set(keys).isdisjoint(sheet.columns):
                if twice := [name for name in COLUMNS if sheet.columns.count(name) > 1]:
                    raise UsageError(f"{path}: two columns are called `{twice[0]}`")
                return sheet
    if text.startswith("PK"):
        raise UsageError(f"{path}: this is a workbook; save it as CSV")
    return None


def solved_in(cells: Mapping[str, str]) -> bool | None:
    return _choice(cells, "solved", _SOLVED, "true or false")


def _label(cells: Mapping[str, str], folder: Path, line: int) -> Label:
    file, run, task = (cells.get(name, "") for name in ("file", "run", "task"))
    if not file or "\0" in file:
        raise ValueError("`file` is empty" if not file else "`file` is not a path")
    path = folder / os.path.expanduser(file)  # noqa: PTH111 (Path's raises on an unknown user)
    if "\\" in file and not os.path.lexists(path):
        path = folder / file.replace("\\", "/")
    return Label(
        file=absolute(path),
        run="" if run.lower() in BLANK else re.sub(r"[.,]0+$", "", run.lower()),
        task="" if task.lower() in BLANK else task,
        solved=solved_in(cells),
        ended=_choice(cells, "ended", _ENDINGS),
        intervention=_choice(cells, "intervention", _INTERVENTIONS),
        line=line,
    )


def _choice(
    cells: Mapping[str, str], column: str, choices: Mapping[str, T], hint: str = ""
) -> T | None:
    cell = cells.get(column, "")
    if cell.lower() not in choices and cell.lower() not in BLANK:
        raise ValueError(f"`{column}` is {cell[:60]!r}; write {hint or ', '.join(choices)}")
    return choices.get(cell.lower())


def _cells(label: Label, folder: Path) -> dict[str, str]:
    inside = label.file.is_relative_to(folder)
    file = str(label.file.relative_to(folder) if inside else label.file)
    cells = {
        "file": "./" + file if file[0] in "#~" or _UNSAFE.match(file) else file,
        "run": label.run,
        "task": label.task,
        "solved": "" if label.solved is None else str(label.solved).lower(),
        "ended": label.ended,
        "intervention": label.intervention,
    }
    return {name: cell for name, cell in cells.items() if cell}


def absolute(path: Path) -> Path:
    """Makes a path absolute but keeps its links, since a run's id can depend on the path."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _guarded(cell: str) -> str:
    return "'" + cell if _UNSAFE.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell.strip().removeprefix("'")
