name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          sudo apt-get update
          sudo apt-get install -y ccache clang-16 libclang-rt-16-dev llvm-16 shellcheck
          sudo apt-get install -y libvulkan-dev mesa-vulkan-drivers vulkan-validationlayers
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@latest && echo "$HOME/go/bin" >>"$GITHUB_PATH"
      - run: .ci/run

  other-machines:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: emulated, packages: libsimde-dev }
          - { machine: arm, packages: g++-aarch64-linux-gnu qemu-user }
          - { machine: windows, packages: g++-mingw-w64-x86-64-posix wine wine64 }
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends ccache meson ${{ matrix.packages }}
      - run: tests/native/other-machines build ${{ matrix.machine }}
