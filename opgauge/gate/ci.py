"""The labels that a CI system's variables give a job."""

from collections.abc import Mapping

from opgauge.wire.comparison import PULL_REQUEST_LABEL


def ci_labels(environment: Mapping[str, str]) -> dict[str, str]:
    """From GitHub Actions or GitLab CI. Both leave some variables set but empty."""

    def first(*names: str) -> str:
        return next(filter(None, map(environment.get, names)), "")

    reference = first("GITHUB_REF").split("/")
    on_github = reference[2] if reference[:2] == ["refs", "pull"] and reference[2:] else ""
    labels = {
        "commit": first("GITHUB_SHA", "CI_COMMIT_SHA"),
        "branch": first("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"),
        PULL_REQUEST_LABEL: on_github or first("CI_MERGE_REQUEST_IID"),
    }
    return {name: value for name, value in labels.items() if value}
