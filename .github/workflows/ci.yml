# Runs .ci/run, which holds all the checks. It needs no GPU, and skips the tests that do.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Warnings are errors, so GCC and Doxygen are the versions that Culvert is developed with.
      image: debian:12
      # ThreadSanitizer needs `setarch -R`, which Docker's default profile refuses.
      options: --security-opt seccomp=unconfined
    steps:
      # Before the checkout, which is no repository unless it finds git. scripts/lint needs one.
      - name: Install the build tools
        run: |
          apt-get update
          apt-get install -y --no-install-recommends \
            build-essential ca-certificates cmake curl doxygen git ninja-build python3

      - name: Install the CUDA toolkit
        run: |
          curl -fsSL -o /tmp/cuda-keyring.deb \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/cuda-keyring.deb
          apt-get update
          apt-get install -y --no-install-recommends \
            cuda-compiler-13-0 cuda-libraries-dev-13-0 cuda-nvtx-13-0 libnccl-dev
          echo /usr/local/cuda-13.0/bin >> "$GITHUB_PATH"

      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - run: .ci/run
