import random


def find_order(number: int) -> dict[str, float]:
    """Gives an order's quantity, unit price and any discount."""
    draw = random.Random(number)
    order = {"quantity": draw.randint(1, 9), "unit_price": draw.randint(2, 40)}
    return order | {"discount_percent": draw.choice([10, 20, 50])} if number % 4 else order
