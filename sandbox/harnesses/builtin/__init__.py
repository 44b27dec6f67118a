"""A small tool-calling agent that follows PawBench's four principles. Each variant switches one of them off."""

from ..base import Harness
from .agent import play

BUILTIN = Harness(
    play,
    "A small tool-calling agent that works with any model.",
    variants={
        "no-context": "Does not say where the model is or which skills exist.",
        "many-tools": "Offers 20 more tools, each of which the shell already covers.",
        "no-verify": "Does not check that the promised files exist before finishing.",
        "no-recovery": "Stops at the first malformed call, empty reply or overlong conversation.",
    },
)
