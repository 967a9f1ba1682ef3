# Copy to .github/workflows/. The job fails unless the limits surely hold.
name: Accent audit
on: [pull_request]
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt  # which pins avgrid
      # Answers are keyed by content, so only new clips and changed models are computed.
      - uses: actions/cache@v4
        with:
          path: audit/answers
          key: avgrid-${{ github.sha }}
          restore-keys: avgrid-
      - run: avgrid run accent_audit.yaml --out audit
      - run: avgrid gate audit --max-gap 5 --max filler_rate=3 --where model=whisper-base
      - if: ${{ !cancelled() }}
        run: cat audit/report/tables/table2.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: audit/report
