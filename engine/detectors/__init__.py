"""The detectors of one conversation, in the order in which they see a step. `groups` has those of many."""

from engine.detectors.base import Detector
from engine.detectors.budget import Budget
from engine.detectors.context_cliff import ContextCliff
from engine.detectors.cycle import Cycle
from engine.detectors.explosion import Explosion
from engine.detectors.fan_out import FanOut
from engine.detectors.rate import Rate
from engine.detectors.repetition import Repetition
from engine.detectors.stall import Stall
from engine.detectors.stuck import Stuck
from engine.detectors.tool_chain import ToolChain
from engine.detectors.velocity import CostVelocity, TokenVelocity

DETECTORS: tuple[type[Detector], ...] = (
    Stall,
    Cycle,
    Repetition,
    Rate,
    Stuck,
    Explosion,
    FanOut,
    ToolChain,
    TokenVelocity,
    CostVelocity,
    ContextCliff,
    Budget,
)
