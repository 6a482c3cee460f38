from hypothesis import given, settings
from hypothesis import strategies as st

from engine.bounded_map import BoundedMap


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 200), st.lists(st.tuples(st.integers(0, 60), st.integers(1, 30))))
def test_every_entry_is_held_or_was_counted(capacity, puts):
    held = {}
    table = BoundedMap(capacity, lambda key, _: held.pop(key))
    for key, weight in puts:
        held[key] = weight
        table.put(key, weight, weight)
        assert table == held and key in table
        assert table.weight == sum(held.values())
        assert table.weight <= capacity or len(table) == 1


def test_the_least_recently_put_goes_first_unless_it_is_spared():
    evicted = []
    table = BoundedMap(3, lambda key, _: evicted.append(key), spare=lambda value: value == "busy")
    for key, value in [("a", "busy"), ("b", ""), ("c", ""), ("b", ""), ("d", ""), ("e", "")]:
        table.put(key, value)
    assert evicted == ["c", "b"]


def test_idle_entries_go_from_the_oldest_on():
    table = BoundedMap(10, print)
    for heard in (1, 2, 9, 3):
        table.put(heard, heard, 2)
    assert table.discard_oldest(lambda heard: heard < 5, 10) == [1, 2]
    assert (list(table), table.weight) == ([9, 3], 4)
