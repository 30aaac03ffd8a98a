"""python -m benchmarks [PART ...]"""

import argparse

from benchmarks import (
    budget,
    clients,
    conditions,
    cycle,
    gateway,
    hook,
    inbox,
    insights,
    plans,
    production,
    served,
    storage,
    traces,
)

PARTS = {
    "cycle": cycle.main,
    "production": production.main,
    "plans": plans.main,
    "served": served.main,
    "storage": storage.main,
    "inbox": inbox.main,
    "budget": budget.main,
    "conditions": conditions.main,
    "insights": insights.main,
    "gateway": gateway.main,
    "clients": clients.main,
    "hook": hook.main,
    "traces": traces.main,
    "memory": served.memory,
}

parser = argparse.ArgumentParser(description="Signoff's speed and memory, against LangChain's middleware.")
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes and rounds")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"no such part: {', '.join(unknown)}")
for part in options.parts or PARTS:
    PARTS[part](options.scale)
