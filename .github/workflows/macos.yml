# Builds the Metal plug-in, and runs every op on the runner's GPU against the reference.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Slang's package needs the newest macOS, so the kernels are generated as for a source distribution.
  kernels:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r native/backends/gpu/requirements.txt
      - run: python native/backends/gpu/generate.py
      - uses: actions/upload-artifact@v4
        with:
          name: kernels
          path: native/backends/gpu/generated

  metal:
    needs: kernels
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: kernels
          path: native/backends/gpu/generated
      - run: pip install meson ninja
      - name: Build
        run: |
          meson setup build -Dpython=false -Dnative_tests=true -Dmetal=enabled
          meson compile -C build
      # Run directly, this fails if there is no GPU, where the op tests would pass on the CPU alone.
      - name: The device layer
        run: build/tests/native/devices/device-tests "$PWD/build/libllama-engine-metal.so"
        env:
          MTL_DEBUG_LAYER: "1"
      - name: Every op
        run: meson test -C build --print-errorlogs --timeout-multiplier 3 native
