"""How one call compares with what its agent has seen. The signs read nothing else."""

from msgspec import Struct


class Comparison(Struct, gc=False):
    callee: str = ""
    """A tool or an agent. Empty for a model call that asked for neither."""
    kind: str = ""
    """See `tools`."""
    failed: bool = False
    """The sender flagged it."""
    problem: str = ""
    """Our name for the error or the empty answer that it drew."""
    repeat: bool = False
    """The same arguments drew the same outcome before."""
    met_before: bool = False
    """The same problem came before, whatever the arguments."""
    work_between: bool = False
    """The agent has done new work since that repeat or that problem last came."""
    errors: int = 0
    """How often this error has come while its tool did no new work."""
    new_subject: bool = False
    """It is about a name or a number that is new."""
    result_seen: float = 0.0
    """The share of a substantial result that was seen before. Zero for a receipt."""
    is_receipt: bool = False
    task_seen: float = 0.0
    """The same for what another agent was asked."""
    words_seen: float = 0.0
    """The same for what the model said as it made the call."""
    phrases: int = 0
    """How many phrases the model said, up to the size of a sketch."""
    is_setback: bool = False
    """It drew a problem that is not about a new subject, or was made before with much the same result."""
    in_trouble: bool = False
    """This call or one of the two before it was a setback."""
    idle_talk: float = 0.0
    """For a model call that led only to the next one, in the same history: the share of its words that were old."""
    same_sizes: bool = False
    """Without content: it asked and got back as much as a recent call to the same tools did."""
    same_output: bool = False
    same_result_size: bool = False
    is_work: bool = False
    """It brought something new."""
    is_neutral: bool = False
    """It counts neither for nor against its agent, as a wait or a thought does."""

    def take_as_answer(self) -> None:
        """Its problem is one that the user calls normal. Asking the very same again is still a repeat."""
        self.problem, self.errors = "", 0
        self.failed = self.met_before = self.is_setback = False
        self.is_work = not (self.repeat or self.same_sizes)
