name: checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 1 * *" # monthly; no version is pinned, so this meets the newest dependencies
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    container: python:${{ matrix.python }}-bookworm # Debian, whose Chromium the browser test drives
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v7
      - run: bash .ci/run
