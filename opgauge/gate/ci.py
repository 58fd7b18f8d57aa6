"""The labels that a CI system's variables give a job."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opgauge.wire.comparison import COMMIT_LABEL, PULL_REQUEST_LABEL

_UNNUMBERED = "unknown"


def ci_labels(environment: Mapping[str, str]) -> dict[str, str]:
    """From GitHub Actions or GitLab CI. Both leave some variables set but empty."""

    def first(*names: str) -> str:
        return next(filter(None, map(environment.get, names)), "")

    labels = {
        COMMIT_LABEL: first("GITHUB_SHA", "CI_COMMIT_SHA"),
        "branch": first("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"),
        PULL_REQUEST_LABEL: first("CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID")
        or _github_pull_request(environment),
    }
    return {name: value for name, value in labels.items() if value}


def _github_pull_request(environment: Mapping[str, str]) -> str:
    """Its number. Under `pull_request_target`, `issue_comment` and `workflow_run`, GITHUB_REF names
    the main branch, though the workflow may check out a fork."""
    match environment.get("GITHUB_REF", "").split("/"):
        case ["refs", "pull", number, *_]:
            return number
    match _event(environment.get("GITHUB_EVENT_PATH", "")):
        case {"pull_request": {"number": n}} | {"issue": {"pull_request": _, "number": n}}:
            return str(n)
        case {"workflow_run": {"event": "pull_request" | "pull_request_target"}}:
            return _UNNUMBERED
    by_name = environment.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
    return _UNNUMBERED if by_name or environment.get("GITHUB_HEAD_REF") else ""


def _event(path: str) -> Any:
    """None in a container that was given the variables without the file."""
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError):
        return None
