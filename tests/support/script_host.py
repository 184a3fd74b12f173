"""A host for the sandbox that keeps what it was asked."""

from toolbridge.sandbox import Failure

NOW = 1_800_000_000.0


class EchoHost:
    """Each call answers with its arguments, or fails if they say `fail`."""

    def __init__(self):
        self.batches, self.sleeps, self.clock_reads = [], [], 0

    @property
    def sizes(self):
        return [len(batch) for batch in self.batches]

    async def calls(self, batch):
        self.batches.append(list(batch))
        return [Failure("It failed.") if arguments.get("fail") else arguments for _, arguments in batch]

    async def result(self, result_id):
        return {"rows": [1, 2]} if result_id == "res_1" else Failure("No such result.")

    async def now(self):
        self.clock_reads += 1
        return NOW

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
