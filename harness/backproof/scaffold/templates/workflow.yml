name: backproof
on: [push, pull_request]
permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # backproof is not on PyPI. SOURCE is a URL that needs no credentials, pinned to a commit:
      # git+https://HOST/PATH/backproof@COMMIT. `backproof init` fills it in if it was installed
      # from a URL. The path of a copy in this repository works too: ./third_party/backproof
      - name: Install backproof
        env:
          SOURCE: ""
        run: pip install "${SOURCE:?set SOURCE in .github/workflows/backproof.yml, as its comment says}"
      - name: Check the backend
        run: >-
          backproof check my_backend.py:Mine --dtype all --baseline baseline.toml
          --markdown "$GITHUB_STEP_SUMMARY" --junit backproof.xml --html backproof.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: backproof
          path: |
            backproof.html
            backproof.xml
