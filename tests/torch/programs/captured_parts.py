"""Captures ops on sparse, nested and quantized tensors. Prints, for each, whether that worked, and
whether a replay on new values then gives what the op itself does."""

import json
import warnings

import torch

warnings.simplefilter("ignore")
torch.manual_seed(0)
pattern = torch.rand(6, 6).where(torch.rand(6, 6) < 0.4, 0)
coo, other = pattern.to_sparse().cuda(), pattern.T.to_sparse().cuda()
csr, bsr = pattern.to_sparse_csr().cuda(), pattern.to_sparse_bsr((2, 2)).cuda()
dense = torch.rand(6, 6).cuda()
nested = torch.nested.nested_tensor([torch.rand(2, 6), torch.rand(3, 6)]).cuda()
CALLS = {
    "csr @ dense": lambda: csr @ dense,
    "bsr @ dense": lambda: bsr @ dense,
    "coo @ dense": lambda: coo @ dense,
    "csr @ vector": lambda: csr @ dense[0],
    "csr @ csr": lambda: csr @ csr,
    "sampled": lambda: torch.sparse.sampled_addmm(csr, dense, dense),
    "scaled coo": lambda: coo * 2,
    "scaled csr": lambda: csr * 2,
    "sine of coo": lambda: coo.sin(),
    "sine of csr": lambda: csr.sin(),
    "clone": lambda: coo.clone(),
    "transposed": lambda: coo.t(),
    "half": lambda: coo.half(),
    "coo + coo": lambda: coo + other,
    "coo * coo": lambda: coo * other,
    "coo * dense": lambda: coo * dense,
    "dense + coo": lambda: dense + coo,
    "dense + csr": lambda: dense + csr,
    "masked": lambda: dense.sparse_mask(coo),
    "dense of coo": lambda: coo.to_dense(),
    "dense of csr": lambda: csr.to_dense(),
    "coo of csr": lambda: csr.to_sparse_coo(),
    "csr of coo": lambda: coo.to_sparse_csr(),
    "coo of dense": lambda: dense.to_sparse(),
    "coalesced": lambda: coo.t().coalesce(),
    "total": lambda: torch.sparse.sum(coo),
    "sums": lambda: torch.sparse.sum(coo, 0),
    "in place": lambda: coo.clone().mul_(3),
    "nested": lambda: nested.relu() * nested,
    "nested linear": lambda: torch.nn.functional.linear(nested, dense),
    "quantized": lambda: torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8).dequantize(),
}


def plain(tensor):
    return tensor.values() if tensor.is_nested else tensor.to_dense()


def outcome(call):
    call()
    graph = torch.cuda.CUDAGraph()
    try:
        graph.capture_begin()
        try:
            result = call()
        finally:
            graph.capture_end()
        for each in (coo, csr, bsr, nested):
            each.values().add_(1)
        dense.mul_(1.1)
        graph.replay()
    except RuntimeError as error:
        return str(error.__context__ or error).partition("\n")[0]
    return torch.equal(plain(result), plain(call()))


outcomes = {}
for name, call in CALLS.items():
    with torch.cuda.stream(torch.cuda.Stream()):
        outcomes[name] = outcome(call)
print(json.dumps(outcomes))
