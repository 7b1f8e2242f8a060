# The checks, and the cluster tests that need no special node, on kind.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CARGO_INCREMENTAL: "0"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        # One check reads the history of checks/released.txt.
        with: {fetch-depth: 0}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - name: Install the tools
        run: |
          rustup toolchain install --profile minimal 1.95 && rustup default 1.95
          sudo apt-get update -qq && sudo apt-get install -y -qq lua-check lua5.1 shellcheck
      # The runner is not root and has no cgroup v1, so the script names what it skips, and must be let to.
      - run: CI=false CHROMIUM=google-chrome scripts/test

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools
        run: |
          rustup toolchain install --profile minimal 1.95 && rustup default 1.95
          sudo apt-get update -qq && sudo apt-get install -y -qq lua5.1
      - uses: helm/kind-action@v1
        with: {cluster_name: topics, version: v0.30.0, node_image: "kindest/node:v1.34.0"}
      - name: Build and load the images
        run: |
          scripts/build
          version=$(sed -n 's/^appVersion: //p' charts/topics/Chart.yaml)
          for part in engine operator sidecar; do
            docker build --target "$part" --build-context binaries=target/static --tag "localhost/topics-$part:$version" .
            kind load docker-image --name topics "localhost/topics-$part:$version"
          done
      - run: scripts/test-cluster ~/.kube/config
