"""Decides whether a kernel is right, and says what is wrong if not."""

from opgauge.check.case_check import CaseCheck
from opgauge.check.faults import fault_signature, reproduce_command, shrink
from opgauge.check.judge import Findings
from opgauge.check.memory import Memory, Spot

__all__ = [
    "CaseCheck",
    "Findings",
    "Memory",
    "Spot",
    "fault_signature",
    "reproduce_command",
    "shrink",
]
