# Copy to .github/workflows/. The job fails unless the limits surely hold.
name: Accent audit
on: [pull_request]
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The baseline is the base branch's study, on its own libraries. requirements.txt pins avgrid.
      - working-directory: base
        run: |
          python -m venv .venv
          .venv/bin/pip install -r requirements.txt
          .venv/bin/avgrid run accent_audit.yaml --out ../before
      - run: pip install -r requirements.txt
      # Do not cache audit/: a pull request can change what a model does without changing its settings.
      - run: avgrid run accent_audit.yaml --out audit
      - run: avgrid compare before audit --out changes
      - run: >-
          avgrid gate audit --baseline before --max-regression 3 --max-gap 5 --max filler_rate=3
          --where model=whisper-base --summary "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          # The whole folder can be a later job's --baseline, whatever its task.
          path: |
            audit
            changes
