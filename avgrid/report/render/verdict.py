"""A gate's verdict, for the terminal and as Markdown."""

from collections import Counter

from rich.console import Console

from avgrid import terminal
from avgrid.analysis.gate import GateResult
from avgrid.analysis.wording import number, span, with_decimals
from avgrid.report.parts import Table
from avgrid.report.render.text_tables import as_markdown

_MOST_PASSES = 30  # that the terminal lists
_MOST_IN_MARKDOWN = 20
_ORDER = ("fail", "inconclusive", "skipped", "pass")


def _table(verdict: GateResult, most: int) -> Table:
    checks = sorted(verdict.checks, key=lambda check: _ORDER.index(check.outcome))
    changes = ["before", "after"] if any(check.before is not None for check in checks) else []
    with with_decimals(verdict.decimals):
        rows = [
            [
                *(check.outcome, check.row, check.subject, check.metric or "", check.reason),
                *(number(getattr(check, name)) for name in (*changes, "value")),
                *(span(vars(check)), check.limit or ""),
            ]
            for check in checks[:most]
        ]
    tally = ", ".join(f"{count} {outcome}" for outcome, count in Counter(c.outcome for c in checks).items())
    notes = [f"{len(checks) - most:,} more checks are not listed."] if len(checks) > most else []
    return Table(
        "gate",
        f"Gate: {verdict.outcome.upper()} ({tally})",
        ["outcome", "row", "subject", "metric", "reason"],
        [*changes, "value", "interval", "limit"],
        rows,
        [*notes, *verdict.notes],
    )


def print_verdict(console: Console, verdict: GateResult) -> None:
    table = _table(verdict, sum(check.outcome != "pass" for check in verdict.checks) + _MOST_PASSES)
    terminal.print_table(console, "Checks", table.left, table.right, table.rows)
    for text in (*table.notes, table.title):
        terminal.say(console, text)


def verdict_as_markdown(verdict: GateResult) -> str:
    return as_markdown(_table(verdict, _MOST_IN_MARKDOWN))
