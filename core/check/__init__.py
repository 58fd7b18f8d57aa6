"""Decides whether a kernel is right, and says what is wrong if not."""

from opgauge.check.faults import fault_signature, reproduce_command, shrink
from opgauge.check.judge import Findings
from opgauge.check.memory import Memory
from opgauge.check.trial import Trial

__all__ = ["Findings", "Memory", "Trial", "fault_signature", "reproduce_command", "shrink"]
