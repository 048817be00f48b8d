"""Buy till you die: BG/NBD for a key's visits, and Gamma-Gamma for their value.

BG/NBD is from Fader, Hardie and Lee (2005). While alive, a customer visits at a Poisson rate
λ ~ Gamma(r, α), and after each repeat visit drops out with a chance p ~ Beta(a, b). Gamma-Gamma is
from the same authors, in the same year: a visit's value is Gamma(s, w), with w ~ Gamma(q, g).
"""

from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, override

import numpy as np

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.base.settings import Duration, nanoseconds
from playhead.data.ids import Ids
from playhead.data.settings import Data
from playhead.features.context import FeatureContext, View
from playhead.features.generator import GENERATORS, Part
from playhead.features.statistics.visits import VISITS, OfVisits, fold_visits
from playhead.history.clocks import Clock

OUTPUTS = ("alive", "any", "visits", "visit_value", "value")
FITTED_KEYS = 10_000
FEWEST_KEYS = 10
NODES = 16
"""The mean over p is taken at so many of its quantiles."""
PENALTY = 0.1
"""On each squared log-parameter. It keeps a small log from driving one to infinity."""


class Customers(NamedTuple):
    """What the two models know of some keys. Times are in horizons."""

    repeats: Array
    """x: the visits after the first."""
    lifetimes: Array
    """tₓ: from the first visit to the latest."""
    ages: Array
    """T: from the first visit until now."""
    values: Array
    """The mean value of a visit."""


@GENERATORS.register
class BuyTillYouDie(OfVisits):
    """What BG/NBD and Gamma-Gamma expect of the key within `horizon`, from its visits so far.

    The features are the chances that it is `alive` and that it makes `any` visit, the expected
    `visits`, a `visit_value`, and their product, `value`. Both models are fitted anew at each time
    that is asked, on all the keys as they then stand. So it is for forecasts alone. A key with no
    visit has blanks.
    """

    kind: str = "btyd"
    horizon: Duration

    example: ClassVar[dict[str, object]] = {"keys": ["user"], "horizon": "1h"}
    splits_by_key: ClassVar[bool] = False
    needs_cutoffs: ClassVar[bool] = True

    @override
    def check(self, data: Data, clock: Clock) -> None:
        super().check(data, clock)
        if len(self.keys) > 1:
            raise InputError("takes one key, such as the user.")

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        names = [f"{self.label}.{output}" for output in OUTPUTS]
        yield Part(names, self.advance, self.keys[0], uses=(self.of,) if self.of else ())

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        view.load_whole(ids, "visits")
        state = view.records(ids, "visits", VISITS)
        events = self.events(view)
        times = view.log.when
        gap = nanoseconds(self.gap)
        folds = events.steps[events.steps >= 0]
        asked, starts = np.unique(view.own(view.ticks.events), return_index=True)
        fold_ends = np.searchsorted(gather(view.ticks.events, folds), asked)
        keys = np.split(view.own(ids.codes), starts[1:])
        outs = np.split(out, starts[1:], axis=1)
        for number, rows in enumerate(np.split(folds, fold_ends)[:-1]):
            fold_visits(rows, ids.codes, times, events.values, gap, state)
            outs[number][:] = np.nan
            if view.context.wants_features:
                # The blank of a single column is nobody.
                everybody = state[1:] if len(self.keys[0]) == 1 else state
                self._read(everybody, state[keys[number]], asked[number], outs[number])

    def _read(self, everybody: Array, asked: Array, now: int, out: Array) -> None:
        everybody = everybody[everybody["count"] > 0]
        if len(everybody) < FEWEST_KEYS:
            return
        stride = len(everybody) // FITTED_KEYS + 1
        sample = everybody[np.argsort(everybody["first_time"], kind="stable")[::stride]]
        fitted_on = self._customers(sample, now)
        has_visited = asked["count"] > 0
        customers = self._customers(asked[has_visited], now)
        alive, any_visit, visits = expected_visits(fit_visits(fitted_on), customers)
        values = expected_values(fitted_on, customers)
        out[:, has_visited] = [alive, any_visit, visits, values, visits * values]

    def _customers(self, state: Array, now: int) -> Customers:
        horizon = nanoseconds(self.horizon)
        return Customers(
            repeats=state["count"] - 1,
            lifetimes=(state["start"] - state["first_time"]) / horizon,
            ages=(now - state["first_time"]) / horizon,
            values=state["total"] / state["count"],
        )


def fit_visits(customers: Customers) -> Array:
    """Return BG/NBD's r, α, a and b, by maximum likelihood."""
    from scipy.special import betaln, gammaln

    x = customers.repeats
    # The slow functions depend on x alone, which has few values.
    distinct, counts = np.unique(x, return_counts=True)

    def log_likelihood(parameters: Array) -> float:
        r, alpha, a, b = parameters
        by_x = gammaln(r + distinct) - gammaln(r) + betaln(a, b + distinct) - betaln(a, b)
        if_alive = r * np.log(alpha) - (r + x) * np.log(alpha + customers.ages)
        return float(counts @ by_x + (if_alive - _log_alive(parameters, customers)).sum())

    return _maximise(log_likelihood, 4)


def _log_alive(parameters: Array, customers: Customers) -> Array:
    """The odds of having dropped out are a / (b + x − 1) · ((α + T) / (α + tₓ))^(r + x)."""
    r, alpha, a, b = parameters
    x, lifetimes, ages, _ = customers
    silence = np.log((alpha + ages) / (alpha + lifetimes))
    log_odds = np.log(a / (b + np.maximum(x - 1, 0))) + (r + x) * silence
    return np.where(x > 0, -np.logaddexp(0, log_odds), 0)


def expected_visits(parameters: Array, customers: Customers) -> tuple[Array, Array, Array]:
    """Return the chances of being alive and of any visit, and the expected visits in a horizon.

    Given p, the living make (1 − (1 + p / (α + T))^−(r + x)) / p visits. The mean of that over
    p ~ Beta(a, b + x) is taken numerically, since its closed form overflows for frequent visitors.
    """
    from scipy.special import betaincinv

    r, alpha, a, b = parameters
    alive = np.exp(_log_alive(parameters, customers))
    shape = r + customers.repeats
    rate = alpha + customers.ages

    def share_with_a_visit(thinning: Array | float) -> Array:
        return -np.expm1(-shape * np.log1p(thinning / rate))

    distinct, places = np.unique(customers.repeats, return_inverse=True)
    visits = np.zeros(len(alive))
    for level in (np.arange(NODES) + 0.5) / NODES:
        p = np.maximum(betaincinv(a, b + distinct, level), 1e-12)[places]
        visits += share_with_a_visit(p) / p / NODES
    return alive, alive * share_with_a_visit(1.0), alive * visits


def expected_values(fitted_on: Customers, customers: Customers) -> Array:
    """Return Gamma-Gamma's expected value of a visit. A net refund counts as no evidence."""
    from scipy.special import gammaln

    has_spent = fitted_on.values > 0
    if not has_spent.any():
        return np.zeros(len(customers.values))
    unit = np.median(fitted_on.values[has_spent])
    n = fitted_on.repeats[has_spent] + 1
    totals = n * fitted_on.values[has_spent] / unit
    distinct, counts = np.unique(n, return_counts=True)

    def log_likelihood(parameters: Array) -> float:
        s, q_less_1, gamma = parameters  # with q above 1, the mean is finite
        q = q_less_1 + 1
        by_n = gammaln(s * distinct + q) - gammaln(s * distinct) - gammaln(q) + q * np.log(gamma)
        by_total = s * n * np.log(totals) - (s * n + q) * np.log(gamma + totals)
        return float(counts @ by_n + by_total.sum())

    s, q_less_1, gamma = _maximise(log_likelihood, 3)
    visits = np.where(customers.values > 0, customers.repeats + 1, 0)
    expected = s * (gamma * unit + visits * customers.values) / (s * visits + q_less_1)
    # A few customers can put q so near 1 that the prior's mean is beyond anything seen.
    return np.minimum(expected, np.maximum(fitted_on.values.max(), customers.values))


def _maximise(log_likelihood: Callable[[Array], float], size: int) -> Array:
    """Return the best positive parameters, of which there are so many."""
    from scipy.optimize import minimize

    def loss(logs: Array) -> float:
        return PENALTY * float(logs @ logs) - log_likelihood(np.exp(logs))

    return np.exp(minimize(loss, np.zeros(size), method="L-BFGS-B", bounds=[(-10, 10)] * size).x)
