"""The file beside an OpenHands SDK conversation's events, which alone has its model and tokens."""

from monitor.core.formats.base import Record
from monitor.core.formats.fields import count, counts, string, table, tables

FILE = "base_state.json"
KEY = "base state"  # of the record in which it is given to the reader

Tokens = tuple[int, int]


class State:
    def __init__(self, saved: Record) -> None:
        self.model = string(table(table(saved.get("agent")).get("llm")).get("model"))
        users = counts(counts(saved.get("stats")).get("usage_to_metrics"))
        self._total = total_tokens(users)
        self._through: dict[str, Tokens] = {}
        read = written = 0
        response = ""
        for usage in tables(main_user(users).get("token_usages")):
            read += count(usage, "prompt_tokens")
            written += count(usage, "completion_tokens")
            if response := string(usage.get("response_id")):
                self._through[response] = read, written
        if response:  # what a condenser spent belongs to no response
            self._through[response] = self._total

    def spent_through(self, response: str) -> Tokens:
        """The tokens up to this response; none if the file was saved before it."""
        if response and self._through:
            return self._through.get(response, (0, 0))
        return self._total


def main_user(users: Record) -> Record:
    """Of the parts of an agent that use a model, the agent itself."""
    return counts(users.get("agent") or users.get("default") or next(iter(users.values()), None))


def total_tokens(users: Record) -> Tokens:
    usages = [counts(counts(user).get("accumulated_token_usage")) for user in users.values()]
    read = sum(count(usage, "prompt_tokens") for usage in usages)
    return read, sum(count(usage, "completion_tokens") for usage in usages)
