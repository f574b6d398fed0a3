# Builds, tests and packs a release. A tag such as v0.1.0 publishes it too; a run by hand does not.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: 1.95.0
defaults:
  run:
    shell: bash

jobs:
  linux:
    strategy:
      matrix:
        include:
          - { processor: x86_64, runner: ubuntu-24.04 }
          - { processor: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes postgresql debian-archive-keyring
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build the static binary
        run: |
          packaging/archive dist
          mkdir built
          tar -xf dist/sandtest-*.tar.gz -C built --strip-components 1
      - name: Test it on this processor, as root and as an ordinary user
        run: >-
          sudo --preserve-env env "PATH=$PATH" "SANDTEST=$PWD/built/bin/sandtest" "SANDTEST_TEST_BINARY=$PWD/built/bin/sandtest"
          cargo test --workspace --locked --test e2e --
          behaviour:: isolation:: postgres:: restore:: run:: stack:: release::packages::
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.processor }}
          path: built/bin/sandtest

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --package sandtest-launcher
      - uses: actions/upload-artifact@v4
        with:
          name: binary-macos
          path: target/release/sandtest-launcher

  pack:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v4
      - run: |
          chmod +x binary-*/*
          packaging/archive dist binary-x86_64/sandtest binary-aarch64/sandtest binary-macos/sandtest-launcher
        env:
          RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$(binary-x86_64/sandtest --version)" = "sandtest ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist

  publish:
    if: github.event_name == 'push'
    needs: pack
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # Both registries trust this workflow, so there is no token to keep.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
      - run: mkdir wheels && cp dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - name: Publish the binaries on npm, and then the package that depends on them
        run: |
          for package in dist/sandtest-{linux,darwin}-*.tgz "dist/sandtest-${GITHUB_REF_NAME#v}.tgz"; do
            npm publish "./$package"
          done
