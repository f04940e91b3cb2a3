import torch

from kg_dist.distributed.transfer import in_one_copy
from kg_dist.graph.blocks import Block
from kg_dist.sampling.batches import Batch


def test_a_batch_travels_whole_and_aligned_with_each_columns_own_type():
    block = Block(torch.arange(3), torch.arange(0), torch.arange(10).view(2, 5).T)
    ids = [torch.arange(17) + offset for offset in range(4)]
    batch = Batch(block, *ids, torch.rand(5), is_known=torch.rand(3, 7) < 0.5, triples_per_query=0.5)
    sent = in_one_copy(batch, torch.device("cpu"))
    torch.testing.assert_close(sent, batch, rtol=0, atol=0)
    tensors = [*sent.block[:3], sent.anchors, sent.logq_corrections, sent.is_known]
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == 1
    assert all(tensor.data_ptr() % 16 == 0 for tensor in tensors)
