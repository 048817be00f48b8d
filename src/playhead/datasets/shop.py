"""A simulated shop, for trying and timing forecasts. Accuracy on it proves nothing."""

import numpy as np
import pandas as pd

DAYS = 730
START = np.datetime64("2024-01-01T00:00:00")
PRODUCTS = 500
REFUND_SHARE = 0.02


def simulate_orders(rows: int = 60_000, customers: int = 4000, seed: int = 0) -> pd.DataFrame:
    """Return about so many lines of receipts over two years, in the order of time.

    Each customer joins on some day, buys at a rate of their own, and leaves without notice.
    """
    random = np.random.default_rng(seed)
    joined = random.uniform(0, DAYS, customers)
    stay = np.minimum(random.exponential(400, customers), DAYS - joined)
    activity = random.gamma(0.8, size=customers) * stay
    repeats = max(0, rows / 2 - customers) * activity / activity.sum()  # two lines to a receipt
    visit_counts = 1 + random.poisson(repeats)

    buyers = np.repeat(np.arange(customers), visit_counts)
    is_first = np.diff(buyers, prepend=-1) > 0
    days = joined[buyers] + np.where(is_first, 0, random.random(len(buyers)) * stay[buyers])
    in_time_order = np.argsort(days)
    visits = np.repeat(in_time_order, 1 + random.poisson(1, len(days)))
    buyers = buyers[visits]
    amounts = random.lognormal(2.5, 0.6, customers)[buyers] * random.gamma(3, 1 / 3, len(visits))
    amounts[random.random(len(visits)) < REFUND_SHARE] *= -1
    columns = {
        "customer_id": buyers + 1,
        "ordered_at": START + (days[visits] * 86400).astype("timedelta64[s]"),
        "product_id": (PRODUCTS * random.random(len(visits)) ** 2).astype(int) + 1,
        "amount": amounts.round(2),
    }
    return pd.DataFrame(columns)
