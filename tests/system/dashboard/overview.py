"""The overview as a reader sees it, and the histories that its tests are made of."""

from tests.system.dashboard.lab import CASE

MAIN = {"branch": "main"}


def at(commit, **labels):
    return MAIN | {"commit": commit} | labels


def shapes(count):
    return [CASE | {"shape": [8, 1 + cols]} for cols in range(count)]


def news(lab, section, **parameters):
    items = lab.page("/", **parameters).one(id=section).all("li")
    return [item.text for item in items if item.attributes.get("class") not in ("empty", "all")]


def by_op(lab, **parameters):
    rows = lab.page("/", **parameters).one("table", "support").rows()
    return {row[0]: row[1:] for row in rows}
