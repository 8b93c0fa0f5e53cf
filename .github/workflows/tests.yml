name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      environments: ${{ steps.list.outputs.environments }}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - id: list
        run: |
          names=$(uvx --with tox-uv tox list -d --no-desc -q | jq -R . | jq -cs .)
          echo "environments=$names" >> "$GITHUB_OUTPUT"

  tox:
    needs: list
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        environment: ${{ fromJSON(needs.list.outputs.environments) }}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uvx --with tox-uv tox run -e ${{ matrix.environment }}
        env:
          # The runner has no GPU, and CUDA builds would fill its disk.
          UV_TORCH_BACKEND: cpu
