"""Release gates: requirements, their verdicts, and how much data they need."""

from riskcert.gate.checking import check, load_verdict
from riskcert.gate.planning import Plan, plan
from riskcert.gate.verdict import Finding, Verdict

__all__ = ["Finding", "Plan", "Verdict", "check", "load_verdict", "plan"]
