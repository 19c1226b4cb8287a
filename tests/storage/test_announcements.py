from streamcm import Store
from streamcm.storage.sql import announcements as shared
from tests.postgres import new_location, postgres  # noqa: F401

# ruff: noqa: F811


def test_of_two_workers_that_saw_the_same_news_only_one_may_tell_it(new_location):
    location = new_location()
    first, second = (Store(location, true="t", pred="p") for _ in range(2))
    seen = shared.announced(first), shared.announced(second)
    assert shared.replace_announced(first, seen[0], {"a": 1}, ["line"])
    assert shared.replace_announced(second, seen[1], {"b": 2}, ["again"]) is None
    assert shared.announced(second) == (1, {"a": 1}, ["line"])


def test_a_store_is_as_far_as_its_slowest_partition(new_location):
    store = Store(new_location(), true="t", pred="p")
    assert shared.caught_up_at(store) is None
    store.claim("0"), store.claim("1")
    shared.note_caught_up(store, [0], 20.0)
    assert shared.caught_up_at(store) is None
    shared.note_caught_up(store, [1], 10.0)
    assert shared.caught_up_at(store) == 10
    shared.note_caught_up(store, [1], 30.0)
    assert shared.caught_up_at(store) == 20
