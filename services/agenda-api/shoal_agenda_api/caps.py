"""Each customer's caps on submission rate and backlog.

Every replica sees every accepted agenda, so each counts the whole cluster's submissions without asking the others.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass

from shoal.domain.problems import Refusal
from shoal.messages.base import Problem

MOST_ACCOUNTS = 20_000


class TooMuch(Refusal):
    def __init__(self, status: int, text: str, retry_seconds: float = 1) -> None:
        super().__init__(status, [Problem("$", text)])
        self.retry_seconds = max(1, math.ceil(min(retry_seconds, 86_400)))


class BacklogFull(TooMuch):
    pass


@dataclass(slots=True)
class Account:
    refilled_at: float
    allowance: float = math.inf
    """Submissions that may be made at once. It refills at the customer's rate, up to a second's worth."""
    undecided: int = 0
    """Sent to the scheduler by this replica, and not answered yet."""
    opened: int = 0
    """Agendas accepted or rerun since the account was made."""
    others_open: float = math.inf
    """With `opened`, an upper bound on the backlog: it is corrected only when the sum reaches the cap."""

    @property
    def backlog_bound(self) -> float:
        return self.others_open + self.opened + self.undecided

    def spend(self) -> None:
        self.opened += 1
        self.allowance = max(0, self.allowance - 1)

    def check_rate(self, per_second: float, now: float) -> None:
        self.allowance = min(self.allowance + (now - self.refilled_at) * per_second, max(1, per_second))
        self.refilled_at = now
        if (lacking := self.undecided + 1 - self.allowance) > 0:
            text = f"the customer may submit {per_second:g} agendas a second (maximumSubmissionsPerSecond)"
            raise TooMuch(429, text, lacking / per_second)


class Accounts:
    def __init__(self) -> None:
        self._accounts: OrderedDict[str, Account] = OrderedDict()

    def of(self, customer_id: str, now: float) -> Account:
        account = self._accounts.get(customer_id)
        if account is None:
            account = self._accounts[customer_id] = Account(now)
            if len(self._accounts) > MOST_ACCOUNTS:
                self._accounts.popitem(last=False)
        self._accounts.move_to_end(customer_id)
        return account

    def accepted(self, customer_id: str) -> None:
        if account := self._accounts.get(customer_id):
            account.spend()
