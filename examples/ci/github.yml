# Save as .github/workflows/kernels.yml.
# Variables: OPGAUGE_PACKAGE (a wheel's URL, or git+https://...) and OPGAUGE_SERVER.
#
# Once, as the lab's admin, so that only main's own runs make the baseline:
#   opgauge token create ci-main --scope custom-kernel
#   opgauge token create ci-changes --scope custom-kernel
#   opgauge label reserve branch=main --for ci-main
# Store ci-changes as the repository's secret OPGAUGE_TOKEN. Store ci-main under the same name in an
# environment `kernels-main` that only the branch main may use; there it takes the other's place.
name: kernels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A new push cancels a pull request's older run, and with it the job in the lab.
concurrency:
  group: kernels-${{ github.head_ref || github.run_id }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment: ${{ github.event_name == 'push' && 'kernels-main' || 'kernels-changes' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install opgauge
        env:
          OPGAUGE_PACKAGE: ${{ vars.OPGAUGE_PACKAGE }}
        run: pip install "$OPGAUGE_PACKAGE"
      - name: Check and time the kernel
        env:
          OPGAUGE_SERVER: ${{ vars.OPGAUGE_SERVER }}
          OPGAUGE_TOKEN: ${{ secrets.OPGAUGE_TOKEN }}
        # exec lets the runner's signal reach opgauge.
        run: >-
          exec opgauge run examples/ci/job.toml
          --baseline branch=main --require kind=gpu
          --known-failures examples/ci/known-failures.toml
          --junit reports/junit.xml --csv reports/results.csv
          --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: opgauge
          path: reports/
