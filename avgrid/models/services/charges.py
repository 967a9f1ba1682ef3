"""What a call is counted at: its bill, or until that is known, the most that it can cost."""

from collections import deque
from typing import NamedTuple

from avgrid.models.base import Answer
from avgrid.models.services.base import Service, Usage
from avgrid.models.services.client import CallError
from avgrid.models.services.token_service import TokenService

UNLIMITED_REPLY = 32_768  # tokens reserved for a model without `max_tokens`
_TRANSCRIPT = 2048  # the same, for a transcription API, which has no such setting
_UNTRIED_MARGIN = 10  # times the estimate of the input, before any bill for such a call
_INPUT_MARGIN = 1.5
_REMEMBERED = 200


class Charge(NamedTuple):
    """Dollars, or for a model that has no prices yet, the usage that later ones are applied to."""

    usd: float = 0
    assumed_usd: float = 0  # of `usd`, reservations that no bill has replaced
    input_tokens: float = 0
    output_tokens: float = 0
    audio_tokens: float = 0
    audio_s: float = 0
    calls: float = 0

    def plus(self, other: "Charge", times: float = 1) -> "Charge":
        return Charge(*(own + times * more for own, more in zip(self, other, strict=True)))

    def covers(self, other: "Charge") -> bool:
        pairs = zip((self.usd, *self[2:]), (other.usd, *other[2:]), strict=True)
        return all(own >= wanted - 1e-9 for own, wanted in pairs)


class Tariff(NamedTuple):
    rates: Usage = Usage(0, 0)  # dollars for one unit of each part
    longest_reply: int = UNLIMITED_REPLY

    @classmethod
    def of(cls, model: Service) -> "Tariff":
        units = (Usage(0, 0)._replace(**{part: 1}) for part in Usage._fields)
        rates = Usage(*(model.cost_usd(unit) or 0 for unit in units))
        if not isinstance(model, TokenService):
            return cls(rates, 0)
        unlimited = _TRANSCRIPT if "text" not in model.consumes() else UNLIMITED_REPLY
        return cls(rates, model.max_tokens or unlimited)

    def charge(self, usage: Usage) -> Charge:
        unpriced = Charge(0, 0, *usage)
        return Charge(self.usd(unpriced)) if any(self.rates) else unpriced

    def usd(self, charge: Charge) -> float:
        return charge.usd + sum(rate * part for rate, part in zip(self.rates, charge[2:], strict=True))


class Bill(NamedTuple):
    """What the service said of one call that it may charge for. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None

    @classmethod
    def of(cls, outcome: Answer | CallError) -> "Bill | None":
        """None if it was free. No call is read for nothing, and no text is written for nothing."""
        if isinstance(outcome, CallError):
            read, written = outcome.usage or (None, None)
            return cls(_positive(read), _positive(written), outcome.cost_usd) if outcome.billed else None
        if outcome.status == "refused" and outcome.input_tokens == outcome.output_tokens == 0:
            return None  # blocked before the model read it
        read, written = _positive(outcome.input_tokens), _positive(outcome.output_tokens)
        if outcome.output_tokens == 0 and read and not outcome.text:
            written = 0
        return cls(read, written, outcome.cost_usd)


def _positive(tokens: int | None) -> int | None:
    return tokens if tokens and tokens > 0 else None


class Extremes(NamedTuple):
    """Of all the bills of a stage."""

    input_miss: float = 0  # billed over estimated
    input_tokens: float = 0
    output_tokens: float = 0
    usd: float = 0
    unheard_tokens: float = 0  # of pictures and text, by estimate

    def with_(self, other: "Extremes") -> "Extremes":
        return Extremes(*map(max, self, other))


def _unheard(estimate: Usage) -> float:
    """Services differ most in what they count for a picture, which bills for sound say nothing of."""
    return estimate.input_tokens - estimate.audio_tokens


class Reserves:
    def __init__(self, tariff: Tariff, seen: Extremes) -> None:
        self.tariff, self.seen = tariff, seen
        self._misses: deque[float] = deque(maxlen=_REMEMBERED)  # of recent costs, billed over estimated

    def likely_usd(self, estimate: Usage) -> float:
        """A cautious guess, by which the last calls of a budget go one at a time."""
        usd = self.tariff.charge(estimate).usd
        return max(self._misses) * usd if self._misses else max(usd, self.seen.usd)

    def most(self, estimate: Usage) -> Charge:
        return self._assumed(estimate, Bill())

    def settle(self, estimate: Usage, bill: Bill) -> Charge:
        """Learn from a bill. Any part of it that is unknown is counted as it was reserved."""
        read, written = bill.input_tokens, bill.output_tokens
        miss, unheard = (read or 0) / max(1, estimate.input_tokens), _unheard(estimate) if read else 0
        self.seen = self.seen.with_(Extremes(miss, read or 0, written or 0, unheard_tokens=unheard))
        if read is None or written is None:
            charge = self._assumed(estimate, bill)
            if any(self.tariff.rates):  # a gateway may name a cost and no tokens
                charge = charge._replace(usd=max(charge.usd, bill.usd or 0))
            if charge.assumed_usd or not charge.usd:
                return charge
        elif bill.usd:
            charge = Charge(bill.usd)
        else:
            charge = self.tariff.charge(
                Usage(read, written, min(read, estimate.audio_tokens), estimate.audio_s)
            )
        guess = self.tariff.charge(estimate).usd
        self._misses.append(charge.usd / guess if guess else 1)
        self.seen = self.seen.with_(Extremes(usd=charge.usd))
        return charge

    def _assumed(self, estimate: Usage, bill: Bill) -> Charge:
        seen, longest = self.seen, self.tariff.longest_reply
        # A smaller call costs no more than any so far, and a larger one in proportion.
        read = _INPUT_MARGIN * max(max(1, seen.input_miss) * estimate.input_tokens, seen.input_tokens)
        if not seen.input_tokens or _unheard(estimate) > 2 * seen.unheard_tokens:
            read = max(read, _UNTRIED_MARGIN * estimate.input_tokens)
        # Some servers leave thinking out of the limit.
        written = longest if seen.output_tokens <= longest else 2 * seen.output_tokens

        def at(read: float, written: float) -> Charge:
            sound = read if estimate.audio_tokens and self.tariff.rates.audio_tokens >= 0 else 0
            return self.tariff.charge(Usage(read, written, sound, estimate.audio_s, estimate.calls))

        charge = at(bill.input_tokens or read, written if bill.output_tokens is None else bill.output_tokens)
        known = at(bill.input_tokens or 0, bill.output_tokens or 0)
        return charge._replace(assumed_usd=charge.usd - known.usd)
