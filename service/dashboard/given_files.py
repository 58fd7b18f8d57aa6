"""The files of the new-job form, laid out in a folder so that they load as a checkout's would."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from opgauge.base.errors import BadInput
from opgauge.files.documents import parse_document, parser_for
from opgauge.files.root import sealed
from opgauge.kernel.manifest_parts import FileName
from opgauge.service.dashboard.sent_forms import BINARY
from opgauge.wire.job import JobSpec

Kind = Literal["job file", "manifest", "op file"]

_DOCUMENTS = (".toml", ".yaml", ".yml", ".json")
_FILE_NAME = TypeAdapter(FileName)
_MOST_FOLDERS = 64
_NOWHERE = "outside"
# Deep enough for the `../` of any real path.
_HOME = "/".join(["form"] * 6)


class GivenFiles:
    """A browser uploads a file without its folder, so one that was given by a bare name is also
    found at the first path that ends in that name."""

    def __init__(self, top: Path, document: str, source: str, files: Mapping[str, str]) -> None:
        self.home = top / _HOME
        self.home.mkdir(parents=True)
        self._top, self._source, self._folders_made = top, source, 0
        self._never_pasted = set(_DOCUMENTS)
        self._pasted = f"pasted{_suffix_for(document)}"
        self._unused = {_checked(name): text for name, text in files.items()}
        if document:
            self._unused[self._pasted] = document
        self._documents = {
            name: self._parsed(name) for name in self._unused if name.lower().endswith(_DOCUMENTS)
        }
        for name, text in self._unused.items():
            self._write(self.home / name, text)

        if document and _is(self._documents[self._pasted]) is None:
            raise BadInput("has no field of a job file, a manifest or an op file", "manifest")

    def name_of(self, kind: Kind) -> str | None:
        """The one file of that kind which nothing has named yet."""
        names = [n for n, doc in self._documents.items() if n in self._unused and _is(doc) == kind]
        if names[1:]:
            both = " and ".join(map(self._title, names[:2]))
            raise BadInput(f"{both} are each a {kind}; give one, or a job file that names them")
        return names[0] if names else None

    def take(self, name: str) -> tuple[dict[str, Any], Path]:
        """A document's fields, and the folder that its paths start from."""
        del self._unused[name]
        return self._documents[name], (self.home / name).parent

    def require_all_used(self) -> None:
        """Leaving one out would run another job than was meant. A spare header does no harm."""
        if self._source:
            raise BadInput('a manifest must name it, as in source = "kernel.cl"', "source")
        for name, document in self._documents.items():
            if name in self._unused and _is(document):
                place = "manifest" if name == self._pasted else "headers"
                raise BadInput(f"the job does not name {self._title(name)}", place)

    def find(self, path: Path) -> Path:
        """Never a path outside the folder, so that no error tells of the service's own files."""
        if not path.is_relative_to(self._top):
            return self._top / _NOWHERE / path.name
        if os.path.lexists(path):
            self._unused.pop(os.path.relpath(path, self.home), None)
        elif path.name in self._unused:
            self._write(path, self._unused.pop(path.name))
        elif not path.suffix and self._folders_made < _MOST_FOLDERS:
            self._folders_made += 1
            with suppress(OSError, ValueError):
                path.mkdir(parents=True)
        elif self._source and path.suffix.lower() not in self._never_pasted:
            self._write(path, self._source)
            self._source = ""
        if path.suffix == ".py":
            # After a kernel's own file, those that are looked for are its imports.
            self._never_pasted.add(".py")
        return path

    def _write(self, path: Path, text: str) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            is_binary = text.startswith(BINARY)
            path.write_bytes(base64.b64decode(text[len(BINARY) :]) if is_binary else text.encode())
        except (OSError, ValueError):
            raise BadInput(f"{path.name!r} cannot be made into a file", "headers") from None

    def _parsed(self, name: str) -> dict[str, Any]:
        try:
            return parse_document(self._unused[name], parser_for(Path(name)))
        except BadInput as error:
            if name == self._pasted:
                raise
            raise BadInput(f"{name}: {error}", "headers") from None

    def _title(self, name: str) -> str:
        return "the pasted file" if name == self._pasted else name


@contextmanager
def given_files(document: str, source: str, files: Mapping[str, str]) -> Iterator[GivenFiles]:
    """Errors from the block name files as the user does."""
    with TemporaryDirectory(prefix="opgauge-form-") as folder:
        top = Path(folder).resolve()
        given = GivenFiles(top, document, source, files)
        try:
            with sealed(top, given.find):
                yield given
        except BadInput as error:
            if far := re.search(rf"{re.escape(str(top))}/{_NOWHERE}/([^\s:]+)", str(error)):
                raise BadInput(f"name {far[1]} by a short relative path", "manifest") from None
            ours = rf"{re.escape(str(top))}(/form\b)*/?"
            text = re.sub(ours, "", str(error))
            if missing := re.search(r"(\S+?):? cannot be read: No such file", text):
                is_source = not (source or missing[1].lower().endswith((*_DOCUMENTS, ".npy")))
                advice = "paste its text here, or upload it" if is_source else "add it here"
                place = "source" if is_source else "headers"
                raise BadInput(f"the job names {missing[1]}; {advice}", place) from None
            if text != str(error):
                raise BadInput(text, "manifest") from None
            raise


def _is(document: Mapping[str, Any]) -> Kind | None:
    """None for data, which a Python kernel may read."""
    if "variant" in document:
        return "manifest"
    if document.keys() & {"axes", "reference"}:
        return "op file"
    if document.keys() & JobSpec.model_fields.keys():
        return "job file"
    return "manifest" if document.keys() & {"name", "op", "backend"} else None


def _suffix_for(pasted: str) -> str:
    first = re.search(r"^[ \t]*([^\s#].{0,200})", pasted, re.MULTILINE)
    line = first[1] if first else ""
    if line.startswith(("{", "//", "/*")):
        return ".json"
    return ".yaml" if re.match(r"""---|%YAML|[\w"'-]+\s*:""", line) else ".toml"


def _checked(name: str) -> str:
    try:
        return _FILE_NAME.validate_python(name)
    except ValidationError as error:
        raise BadInput(str(error.errors()[0]["ctx"]["error"]), "headers") from None
