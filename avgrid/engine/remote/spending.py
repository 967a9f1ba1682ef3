"""What a model has cost in a run folder so far."""

import json
from collections.abc import Sequence

from avgrid import files
from avgrid.engine.remote.ledger import Spent
from avgrid.engine.store import Store
from avgrid.errors import InputError
from avgrid.models.service import Service, Usage
from avgrid.study.stages import Stage


def open_accounts(run: str, stages: Sequence[Stage]) -> dict[str, list[str]]:
    """The keys that each stage's name has had, so that a new prompt does not start a new budget."""
    path = files.join(run, "services", "accounts.json")
    try:
        before = json.loads(files.read(path)) if files.exists(path) else {}
        accounts = before | {s.name: sorted({*before.get(s.name, ()), s.key}) for s in stages}
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged. Delete it, and budgets will count the answers to the present settings only."
        ) from None
    if accounts != before:
        files.write(path, json.dumps(accounts, indent=1).encode())
    return dict(accounts)


def spent(run: str, model: Service, stage_keys: set[str]) -> Spent:
    """Answers that were stored before the study had prices are counted at today's."""
    total_usd = dearest_usd = 0.0
    for answer in (answer for key in stage_keys for answer in Store(run).history(key) if answer.settled):
        usage = Usage(answer.input_tokens or 0, answer.output_tokens or 0)
        usd = (model.cost_usd(usage) or 0) if answer.cost_usd is None else answer.cost_usd
        total_usd, dearest_usd = total_usd + usd, max(dearest_usd, usd)
    return Spent(total_usd, dearest_usd)
