import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from earwitness.models.attention import TreeAttention
from earwitness.models.packing import pack, within_budget

sequence_lists = st.lists(st.lists(st.integers(-2, 1), min_size=1, max_size=9).map(np.array), min_size=1, max_size=8)


@given(sequence_lists)
def test_each_distinct_prefix_is_stored_once_and_sees_only_its_own_past(sequences):
    packed = pack(sequences)
    assert len(packed.ids) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})
    for sequence, path in zip(sequences, packed.paths, strict=True):
        assert packed.ids[path].tolist() == sequence.tolist()
        assert packed.positions[path].tolist() == list(range(len(sequence)))
        for depth, token in enumerate(path):
            assert [j for j in range(token + 1) if token < packed.ends[j]] == path[: depth + 1].tolist()


@given(sequence_lists, st.integers(1, 12))
def test_tree_attention_equals_causal_attention_on_each_sequence(sequences, tile):
    packed = pack(sequences)
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, len(packed.ids), 4) for heads in (4, 2, 2))
    output = TreeAttention(packed, torch.device("cpu"), tile)(0, query, key, value, 0.5)
    for path in packed.paths:
        own = (x[:, :, path] for x in (query, key, value))
        wanted = torch.nn.functional.scaled_dot_product_attention(*own, is_causal=True, scale=0.5, enable_gqa=True)
        torch.testing.assert_close(output[:, :, path], wanted)


def test_attention_skips_the_blocks_between_completions():
    packed = pack([np.array([0] * 400 + [n + 1] * 256) for n in range(8)])
    computed = sum(mask.numel() for mask in TreeAttention(packed, torch.device("cpu")).masks)
    assert computed <= len(packed.ids) * (400 + 256 + 128)


@given(st.lists(st.integers(1, 20)), st.integers(1, 30))
def test_budgets_keep_every_item_in_order(costs, budget):
    runs = [costs[some] for some in within_budget(costs, budget)]
    assert [cost for run in runs for cost in run] == costs
    assert all(len(run) == 1 or 0 < sum(run) <= budget for run in runs)
