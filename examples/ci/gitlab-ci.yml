# Add to .gitlab-ci.yml.
# Variables: OPGAUGE_PACKAGE (a wheel's URL, or git+https://...), OPGAUGE_SERVER, and two tokens.
#
# Once, as the lab's admin, so that only the default branch's own runs make the baseline:
#   opgauge token create ci-main --scope custom-kernel
#   opgauge token create ci-changes --scope custom-kernel
#   opgauge label reserve branch=main --for ci-main
# Store ci-changes as the masked variable OPGAUGE_TOKEN, and ci-main as OPGAUGE_MAIN_TOKEN, which is
# masked and protected.
kernels:
  image: python:3.12
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      interruptible: true
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables: {ROLE: main}
  script:
    - pip install "$OPGAUGE_PACKAGE"
    - if [ "$ROLE" = main ]; then export OPGAUGE_TOKEN="$OPGAUGE_MAIN_TOKEN"; fi
    - >-
      opgauge run examples/ci/job.toml
      --baseline "branch=$CI_DEFAULT_BRANCH" --require kind=gpu
      --known-failures examples/ci/known-failures.toml
      --junit reports/junit.xml --csv reports/results.csv
      --markdown reports/summary.md
  artifacts:
    when: always
    paths: [reports/]
    reports:
      junit: reports/junit.xml
