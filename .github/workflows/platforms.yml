# The tests on real macOS and Windows machines. Linux has .ci/run.
#
# THIS WORKFLOW HAS NEVER BEEN RUN. Only actionlint has checked it, in .ci/cross.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.gpu == '1' && matrix.backend || 'no GPU' }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        include:
          # Each job tests the CPU too. A back end that the system lacks leaves it with no GPU.
          - { os: macos-15, backend: metal, gpu: "1" }
          - { os: macos-15, backend: dx12, gpu: "0" }
          # The adapter is WARP, Microsoft's software one.
          - { os: windows-2025, backend: dx12, gpu: "1" }
          - { os: windows-2025, backend: metal, gpu: "0" }
    defaults:
      run:
        shell: bash
    env:
      CARGO_INCREMENTAL: "0"
      CARGO_PROFILE_DEV_DEBUG: "false"
      RUSTUP_TOOLCHAIN: "1.95"
      TAPEGRAD_REQUIRE_GPU: ${{ matrix.gpu }}
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build
        id: build
        run: cargo test --workspace --features wgpu-31 --locked --no-run
      - name: Doctor
        if: matrix.gpu == '1'
        run: cargo run --features wgpu-31 --locked --example doctor
      - name: Tests
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: cargo test --workspace --features wgpu-31 --locked --no-fail-fast
      # They are ignored for those who may not make links, and the runner's account may.
      - name: Tests with symbolic links
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'Windows' }}
        run: cargo test --workspace --features wgpu-31 --locked --no-fail-fast --tests symbolic_link -- --ignored
