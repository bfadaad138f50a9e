"""Makes a rollout's own database, so that no conversation sees what another has changed."""

import os
import sqlite3
from pathlib import Path

ORDERS = {f"T{number}": ("packing", "paid", f"{number - 100} Mill Lane") for number in range(101, 137)}

if __name__ == "__main__":
    database = sqlite3.connect(Path(os.environ["CLIMBER_WORKSPACE"], os.environ["SHOP_DATABASE"]))
    database.execute("CREATE TABLE orders (id PRIMARY KEY, status, payment, address)")
    database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", [(id, *row) for id, row in ORDERS.items()])
    database.commit()
