"""A packed batch gives a model what its documents would give one by one."""

import numpy as np
import pytest
from support import run_python

import pager


@pytest.fixture
def batch(tiny, path):
    return next(iter(tiny.loader(tiny.packed_rows(path, 6), 6)))


def tensors_of(batch):
    lengths = batch["seq_lengths"]
    return batch | {"seq_lengths": lengths.values, "offsets": lengths.offsets}


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    ("dtype", "field"), [("uint16", None), ("uint32", "answers"), ("int32", "answers")]
)
def test_the_loss_is_that_of_the_documents(tiny, path, device, attention, dtype, field):
    torch, model = tiny.torch, tiny.model(attention).to(device)
    tokens, labels = tiny.documents(20)
    ds = tiny.pack(path, tokens, labels, dtype)
    (batch,) = tiny.loader(ds, len(ds), device=device)
    assert batch["segment_ids"].min() == 0 and batch["segment_ids"].max() > 1
    total = count = 0
    for document in zip(tokens, labels if field else tokens, strict=True):
        ids, targets = (torch.tensor(each, device=device)[None] for each in document)
        if weight := (targets[0, 1:] != -100).sum().item():
            total, count = total + weight * model(ids, labels=targets).loss.item(), count + weight
    inputs = tiny.causal_lm(batch, labels=field)
    assert (inputs["labels"] != -100).sum() == count
    assert model(**inputs).loss.item() == pytest.approx(total / count, rel=1e-5)
    del inputs["position_ids"]  # which shows that this model can tell
    assert model(**inputs).loss.item() != pytest.approx(total / count, rel=1e-3)


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_flash_attention_gets_the_edges_of_the_pieces(tiny, path, shuffle, mode):
    ds = tiny.pack(path, *tiny.documents(20), mode=mode)
    batch = next(iter(tiny.loader(ds, 6, shuffle=shuffle)))
    inputs = tiny.causal_lm(batch)
    starts = np.flatnonzero(batch["position_ids"].ravel() == 0).tolist()
    for side in "qk":
        edges, longest = inputs[f"cu_seq_lens_{side}"], inputs[f"max_length_{side}"]
        assert edges.dtype == tiny.torch.int32 and edges.tolist() == [*starts, 6 * tiny.LENGTH]
        assert type(longest) is int and longest == tiny.LENGTH


def test_it_needs_no_value_on_the_host(tiny, batch):
    """Tensors on the device "meta" have none, so whatever would wait for a GPU fails."""
    meta = {name: tensor.to("meta") for name, tensor in tensors_of(batch).items()}
    meta["seq_lengths"] = pager.Ragged(meta["seq_lengths"], meta["offsets"])
    inputs = tiny.answers(meta)
    assert inputs["labels"].is_meta and inputs["cu_seq_lens_q"].is_meta


@pytest.mark.parametrize("labels", [None, "answers"])
def test_the_batch_is_left_as_it_was(tiny, path, labels):
    wide = dict.fromkeys(["input_ids", "answers"], "int64")  # so that no cast makes a copy
    ds = tiny.packed_rows(path, 6)
    (batch,), (same,) = (tiny.loader(ds, 6, dtypes=wide) for _ in range(2))
    tiny.causal_lm(batch, labels=labels)
    tiny.torch.testing.assert_close(tensors_of(batch), tensors_of(same))


def test_mistakes(tiny, batch):
    def check(error, words, given=batch, **options):
        with pytest.raises(error, match=words):
            tiny.causal_lm(given, **options)

    ids = batch["input_ids"]
    check(TypeError, "a dict, not a list", [batch])
    check(ValueError, "no field 'data'; give tokens= one of input_ids, answers", tokens="data")
    check(ValueError, "no field 'labels'; give labels=", labels="labels")
    check(TypeError, "labels must be the name of a field", labels=ids)
    check(ValueError, r"lacks segment_ids, position_ids, seq_lengths.*pack", {"input_ids": ids})
    check(TypeError, 'framework="torch"', batch | {"input_ids": ids.numpy()})
    check(TypeError, "must hold integers", batch | {"input_ids": ids.float()})
    check(
        ValueError,
        r"'answers' has the shape \(6,\)",
        batch | {"answers": ids[:, 0]},
        labels="answers",
    )
    check(TypeError, "must be a Ragged", batch | {"seq_lengths": ids})


def test_transformers_is_an_extra():
    code = """
    import sys, pager
    assert not {"accelerate", "torch", "transformers"} & set(sys.modules)
    sys.modules["accelerate"] = sys.modules["transformers"] = None
    try:
        import pager.transformers
    except ImportError as error:
        print(error)
    """
    assert run_python(code).stdout.endswith("pip install 'gpu-pager[transformers]'\n")
