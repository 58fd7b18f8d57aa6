"""Rich, set up so that users' text is never read as markup or as escape codes."""

import json
from collections.abc import Iterable, Sequence

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from opgauge.reports.wording import printable
from opgauge.wire.job import Page

# A CI log has no width, and a row that is folded at 80 columns cannot be read or searched.
_LOG_WIDTH = 240


def console(*, stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not screen.is_terminal:
        screen.width = _LOG_WIDTH
    return screen


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def say(content: str, style: str = "", *, stderr: bool = False) -> None:
    """Lines are not broken, so that a command in one can be copied."""
    console(stderr=stderr).print(text(content, style), soft_wrap=True)


def print_json(answer: BaseModel) -> None:
    print(json.dumps(answer.model_dump(mode="json"), indent=2))


def print_items(items: Sequence[BaseModel]) -> None:
    """In the form of the API's lists."""
    print_json(Page(items=list(items)))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """A heading that starts with > is set to the right, and one with = is never folded. A column
    that is empty is left out."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    shown = [index for index in range(len(headings)) if any(row[index].plain for row in cells)]
    columns = [
        Column(heading[1:], justify="right" if heading[0] == ">" else "left", no_wrap=True)
        if heading.startswith((">", "="))
        else Column(heading, overflow="fold")
        for heading in (headings[index] for index in shown)
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in cells:
        table.add_row(*(row[index] for index in shown))
    if not cells:
        return
    screen = console()
    with screen.capture() as drawn:
        screen.print(table)
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n")
