# Add to .gitlab-ci.yml.
# Variables: OPGAUGE_PACKAGE (a wheel's URL, or git+https://...), OPGAUGE_SERVER, and a masked
# OPGAUGE_TOKEN with the scope custom-kernel.
kernels:
  image: python:3.12
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      interruptible: true
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - pip install "$OPGAUGE_PACKAGE"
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
