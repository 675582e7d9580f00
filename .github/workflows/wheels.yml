# Builds the source distribution, and from it the wheels of every platform. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, meson.build, pyproject.toml, wheels/**]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # It carries the generated GPU kernels, so no other job needs Slang.
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install build && python -m build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  # For Windows, where nvcc would need another compiler than the one that builds the rest.
  cuda-kernels:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install meson ninja -r native/backends/gpu/requirements.txt
      - run: pip install --no-deps --target nvcc -r wheels/nvcc.txt && echo "$PWD/nvcc/nvidia/cu13/bin" >>"$GITHUB_PATH"
      - run: |
          meson setup build -Dpython=false -Dcuda=enabled -Dnvidia_architectures=all
          meson compile -C build export-cuda-kernels
      - uses: actions/upload-artifact@v4
        with:
          name: cuda-kernels
          path: build/cuda-kernels

  wheels:
    name: ${{ matrix.platform }}
    needs: [sdist, cuda-kernels]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: manylinux_x86_64, runner: ubuntu-24.04 }
          - { platform: musllinux_x86_64, runner: ubuntu-24.04 }
          - { platform: manylinux_aarch64, runner: ubuntu-24.04-arm }
          - { platform: musllinux_aarch64, runner: ubuntu-24.04-arm }
          - { platform: macosx_arm64, runner: macos-15 }
          - { platform: macosx_x86_64, runner: macos-15-intel }
          - { platform: win_amd64, runner: windows-2025 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - if: runner.os == 'Windows'
        uses: actions/download-artifact@v4
        with:
          name: cuda-kernels
          path: cuda-kernels
      - if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: gcc:p vulkan-headers:p
      - if: runner.os == 'Windows'
        run: cygpath --windows "$MSYS2/ucrt64/bin" >>"$GITHUB_PATH"
        env:
          MSYS2: ${{ steps.msys2.outputs.msys2-location }}
      - run: pip install "cibuildwheel==4.4.*"
      - name: Build and check
        run: |
          tar -xf ./*.tar.gz --strip-components=1
          cibuildwheel
        env:
          CIBW_BUILD: cp311-${{ matrix.platform }} cp31[45]t-${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.platform }}
          path: wheelhouse/*.whl
