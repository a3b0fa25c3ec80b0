# Publishes a release for each tag. What goes into it is up to scripts/release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: scripts/build-static ${{ matrix.architecture }} && ./${{ matrix.architecture }} --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: ${{ matrix.architecture }}

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
          merge-multiple: true
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      # An artifact loses its mode.
      - run: chmod +x built/* && scripts/release --tag "$GITHUB_REF_NAME" --binary built/amd64 --binary built/arm64 --push
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file dist/README.md
        env:
          GH_TOKEN: ${{ github.token }}
