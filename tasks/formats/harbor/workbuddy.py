"""How WorkBuddy Bench runs its four subsets. Its runner holds these settings; the archives do not."""

import re
from dataclasses import dataclass, field

AGENT_USER = "dev"


@dataclass(frozen=True)
class Rules:
    subset: str
    verifier_user: str = "root"
    verifier_env: dict[str, str] = field(default_factory=dict[str, str])
    needs_judge: bool = False


_RULES = {
    "code": Rules("code", verifier_user=AGENT_USER),
    "web": Rules(
        "web",
        verifier_env={"WEB_BENCH_LLM_JUDGE_MODE": "full", "WEB_BENCH_LLM_TIMEOUT_SEC": "1200"},
        needs_judge=True,
    ),
    "office": Rules("office"),
    "sec": Rules("security"),
}


def rules_for(dataset: str) -> Rules | None:
    found = re.match(r"wb-bench-([a-z]+)", dataset.lower())
    return _RULES.get(found[1]) if found else None
