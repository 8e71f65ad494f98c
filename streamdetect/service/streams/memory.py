"""How the streams share the memory for models."""


class MemoryBudget:
    def __init__(self, total: int) -> None:
        self.total = total
        self._held: dict[str, int] = {}

    def held(self) -> int:
        return sum(list(self._held.values()))

    def allowance(self, stream: str, holding: int) -> int:
        """The bytes that a stream may keep: what the others leave, and never less than an equal share."""
        self._held[stream] = holding
        share = self.total // len(self._held)
        return share if holding <= share else max(share, self.total - self.held() + holding)

    def forget(self, stream: str) -> None:
        self._held.pop(stream, None)
