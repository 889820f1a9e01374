name: backproof
on: [push, pull_request]
permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # backproof is not on PyPI. Set the repository variable BACKPROOF_SOURCE to where you got
      # it, pinned to a commit: git+https://HOST/PATH/backproof@COMMIT
      - name: Install backproof
        env:
          SOURCE: ${{ vars.BACKPROOF_SOURCE }}
        run: pip install "${SOURCE:?set the repository variable BACKPROOF_SOURCE}"
      - name: Check the backend
        run: >-
          backproof check my_backend.py:Mine --baseline baseline.toml
          --markdown "$GITHUB_STEP_SUMMARY" --junit backproof.xml --html backproof.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: backproof
          path: |
            backproof.html
            backproof.xml
