from hypothesis import given
from hypothesis import strategies as st

from trainers.sharding import shard


@given(st.lists(st.integers(0, 100)), st.integers(1, 6))
def test_every_item_goes_to_one_rank_and_loads_differ_by_at_most_one_item(costs, ranks):
    shards = shard(range(len(costs)), ranks, costs.__getitem__)
    assert len(shards) == ranks
    assert sorted(item for items in shards for item in items) == list(range(len(costs)))
    loads = [sum(costs[item] for item in items) for items in shards]
    assert max(loads) - min(loads) <= max(costs, default=0)
