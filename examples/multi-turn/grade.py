"""Compares the database after the conversation with what the case expects. What was said does not count."""

import json
import sqlite3
import sys
from pathlib import Path

from prepare import ORDERS

FEEDBACK = {
    "status": "An order must be cancelled if, and only if, its customer asks for that.",
    "payment": "A paid order must be refunded when it is cancelled, and not otherwise.",
    "address": "An order must go to the address that its customer gave.",
}

request = json.load(sys.stdin)
database = sqlite3.connect(Path(request["workspace"], "shop.db"))
faults = set()
for order, *found in database.execute("SELECT id, status, payment, address FROM orders"):
    wanted = dict(zip(FEEDBACK, ORDERS[order], strict=True)) | request["expected"].get(order, {})
    faults |= {FEEDBACK[name] for name, value in zip(FEEDBACK, found, strict=True) if value != wanted[name]}
print(json.dumps({"score": int(not faults), "feedback": "\n".join(sorted(faults))}))
