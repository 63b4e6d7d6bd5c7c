name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    # Debian 12 has Chromium and arm64's libraries in its own archive, and a Python that PyTorch 2.1
    # runs on. The tests need orphans reaped, and shared memory for data loaders.
    container:
      image: debian:12
      options: --init --shm-size=2g
    steps:
      - name: Install what a checkout needs
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates git
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: .ci/run --without-traces
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
