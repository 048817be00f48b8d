"""The keys and the columns that the default recipe makes its features of."""

from dataclasses import dataclass

from playhead.auto.recipes.context import KeyLike, RecipeContext
from playhead.auto.survey import Described
from playhead.auto.survey.profile import named

FEWEST_FLAGS_FOR_A_SET = 20


@dataclass(frozen=True)
class Keys:
    """The log's columns, sorted by what they describe, and the lists of keys made of them.

    A list is empty where the log has no such columns. The examples are of a log of songs played.
    """

    # Columns that are not keys themselves.
    bucketed_numbers: list[str]
    """Numbers about the item, or the user and the item. `buckets.NAME` is a key of their ranges."""
    user_numbers: list[str]
    """Numbers about the user, such as age. `quarters.NAME` is a key of their quartiles."""
    flag_set: list[str]
    """The 0/1 columns, if there are so many that they are better taken as a set of tags."""

    # Keys, by what they describe.
    item_groups: list[str]
    """What items have in common, the finest first: the album, the artist, a range of lengths."""
    circumstances: list[str]
    """Categories of the event itself, such as the device."""
    pair_facts: list[str]
    """What is known of the user and the item together, such as whether they own the album."""
    user_traits: list[KeyLike]
    """What users have in common, such as their region."""
    user_segments: list[str]
    """Traits with so few values that each item has rows of each, such as gender."""
    repeated_items: list[str]
    """The item, if users come back to items."""

    # Keys, by whose history they hold.
    across_users: list[KeyLike]
    """The main keys that all users share: the item, its groups, and the circumstances."""
    impersonal: list[KeyLike]
    """Every key that does not name the user, and so says what anybody would make of the row."""
    per_user: list[KeyLike]
    """The user, their session, and the user with the item, each group and each circumstance."""
    main_pairs: list[KeyLike]
    """The user with the finest item group, and the user with the finest circumstance."""
    main_per_user: list[KeyLike]
    """The user, and then the main pairs: for statistics that cost too much to have on every key."""
    user_and_item: list[KeyLike]
    """The user with the item, if users come back to items."""


def choose_keys(context: RecipeContext, is_large: bool) -> Keys:
    """Choose the keys for a log. A large one gets fewer."""
    all_numbers = context.of_kind("number")
    flags = [column.name for column in all_numbers if column.profile.is_flag]
    numbers = [column for column in all_numbers if not column.profile.is_flag]
    item_numbers = _names_about(context.measures(), "item")[:1]
    pair_numbers = _names_about(numbers, "user", "item")[:4]
    user_numbers = []
    if not is_large and not context.clock.has_order:
        # With no past to go by, who the user is says more.
        user_numbers = _names_about(numbers, "user")[:24]

    item_groups = context.categories("item", most=3 if is_large else 8) + _buckets(item_numbers)
    circumstances = context.categories(most=2 if is_large else 3)
    pair_facts = context.categories("user", "item", most=100) + _buckets(pair_numbers)
    user_segments = context.categories("user", most=100, most_values=8)[:2]
    user_traits = [] if is_large else _user_traits(context, user_numbers, user_segments)
    repeated_items = context.items if context.has_repeats else []

    across_users: list[KeyLike] = [*context.items, *item_groups[:3], *circumstances]
    if context.data.item and circumstances:
        across_users.append([context.data.item, circumstances[0]])
    pairs_with_user = context.with_user([*repeated_items, *item_groups, *circumstances])
    main_pairs = context.with_user([*item_groups[:1], *circumstances[:1]])

    return Keys(
        bucketed_numbers=item_numbers + pair_numbers,
        user_numbers=user_numbers,
        flag_set=flags if len(flags) >= FEWEST_FLAGS_FOR_A_SET else [],
        item_groups=item_groups,
        circumstances=circumstances,
        pair_facts=pair_facts,
        user_traits=user_traits,
        user_segments=user_segments,
        repeated_items=repeated_items,
        across_users=across_users,
        impersonal=[*across_users, *item_groups[3:], *pair_facts, *user_traits],
        per_user=[context.user, *context.sessions[:1], *pairs_with_user, *_days_of_user(context)],
        main_pairs=main_pairs,
        main_per_user=[context.user, *main_pairs],
        user_and_item=context.with_user(repeated_items),
    )


def _days_of_user(context: RecipeContext) -> list[KeyLike]:
    """Where rows see later ones too, the user's day and hour stand in for their latest events."""
    if context.clock.has_order or not context.data.time:
        return []
    day = [*context.data.user, "calendar.date"]
    return [day, [*day, "calendar.hour"]]


def _names_about(columns: list[Described], *about: str) -> list[str]:
    return [column.name for column in columns if column.about == set(about)]


def _buckets(numbers: list[str]) -> list[str]:
    return [f"buckets.{name}" for name in numbers]


def _user_traits(context: RecipeContext, numbers: list[str], segments: list[str]) -> list[KeyLike]:
    """Return the user's categories and, if there are `numbers`, quartiles and crosses too."""
    traits: list[KeyLike] = [*context.categories("user", most=3)]
    if not numbers:
        return traits
    traits += [f"quarters.{name}" for name in numbers]
    age_groups = [f"quarters.{name}" for name in numbers if named(name, "age")]
    if context.data.item:
        traits += [[context.data.item, segment] for segment in segments + age_groups]
    return traits
