"""Stands for a payment provider's client."""

from decimal import Decimal


class Declined(Exception):
    pass


def charge(card: str, amount: Decimal, idempotency_key: str) -> None:
    if card.endswith("0002"):
        raise Declined(f"the card ending in {card[-4:]} was declined")
