"""The desk's tools, on the shop's SQLite database. In a rollout, they run in its workspace."""

import os
import sqlite3
from contextlib import closing

from climber.agent import Mistake


def find_order(order_id: str) -> dict[str, str]:
    """Gives an order's status, payment and address."""
    return _query("SELECT * FROM orders WHERE id = ?", order_id)


def cancel_order(order_id: str) -> dict[str, str]:
    """Cancels an order."""
    return _query("UPDATE orders SET status = 'cancelled' WHERE id = ? RETURNING *", order_id)


def refund_order(order_id: str) -> dict[str, str]:
    """Pays an order's price back."""
    return _query("UPDATE orders SET payment = 'refunded' WHERE id = ? RETURNING *", order_id)


def change_address(order_id: str, address: str) -> dict[str, str]:
    """Sends an order to another address."""
    return _query("UPDATE orders SET address = ? WHERE id = ? RETURNING *", address, order_id)


def _query(statement: str, *values: str) -> dict[str, str]:
    with closing(sqlite3.connect(os.environ["SHOP_DATABASE"])) as database, database:
        database.row_factory = sqlite3.Row
        rows = database.execute(statement, values).fetchall()
    if not rows:
        raise Mistake("There is no such order. Ask the customer to check its id.")
    return dict(rows[0])
