name: Checks and studies

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  studies:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch and the models
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models-${{ hashFiles('settings.ini', 'pyproject.toml') }}
          restore-keys: models-
      - name: Run every check, and the notebooks with the quick profile
        run: .ci/run
      - name: Redraw the full profile from the committed tables
        run: make figures
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: |
            runs/*/report.html
            runs/*/notebooks/*.html
            runs/*/latex/
