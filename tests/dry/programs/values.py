"""What a program reads in a dry run. pytest runs this inside one. The CPU is the reference."""

import copy
import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map


def resident_mib():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) >> 8


def unknown(*shape):
    return torch.randn(shape, device="cuda")


STEPS = {
    "add": lambda a, b: a + b * 2,
    "compare": lambda a, b: (a > b).long() + (a == 3),
    "cumsum": lambda a, b: a.cumsum(1) % 7,
    "cummax": lambda a, b: sum(a.cummax(1)),
    "equal": lambda a, b: a + torch.equal(a, b) + 2 * torch.equal(a, a.clone()),
    "where": lambda a, b: torch.where(a > 2, a, b),
    "transposed": lambda a, b: (a.T.contiguous().T - b).abs(),
    "sort": lambda a, b: a.sort(dim=0, stable=True).indices,
    "gather": lambda a, b: a.gather(1, b.abs() % a.size(1)),
    "scatter": lambda a, b: a.scatter_add(1, b.abs() % a.size(1), b),
    "cat": lambda a, b: torch.cat([a[:, :2], b[:, 2:]], 1),
    "pad": lambda a, b: F.pad(a[:, 1:], (0, 1), value=-100),
    "column": lambda a, b: (a[:, 1].add_(b[:, 0]), a)[1],
    "masked": lambda a, b: a.masked_fill(b > 3, 5),
    "assign": lambda a, b: (a.__setitem__(b > 2, 1), a)[1],
    "index_add": lambda a, b: a.index_add_(0, b[:, 0].abs() % a.size(0), b.clone()),
    "floats": lambda a, b: (a.float() / 2).floor().long(),
    "selected": lambda a, b: a + a[b > 1].sum() % 3 + a.unique().numel(),
    "one_hot": lambda a, b: F.one_hot(a.abs() % 5, 5).argmax(-1),
    "repeat": lambda a, b: a + a[0].repeat_interleave(b[0].abs() % 3).numel(),
    "counts": lambda a, b: a + a.abs().remainder(9).flatten().bincount().max(),
    "made": lambda a, b: a + torch.arange(6, device=a.device) * torch.ones_like(b).tril(),
}


@pytest.mark.parametrize("seed", range(40))
def test_small_integers_are_really_computed(seed):
    chance = random.Random(seed)
    start = torch.randint(6, (2, 4, 6), generator=torch.Generator().manual_seed(seed))
    names = chance.choices(list(STEPS), k=6)
    results = []
    for a, b in (start.cuda(), start.clone()):
        for name in names:
            a, b = STEPS[name](a.clone(), b), a
        results.append(a.tolist())
    assert results[0] == results[1], names


def test_a_freed_block_keeps_no_values():
    known = torch.full((4,), 7.0, device="cuda")
    address = known.data_ptr()
    del known
    again = torch.empty(4, device="cuda")
    assert again.data_ptr() == address
    assert again.tolist() == [1.0] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_what_is_unknown_reads_as_a_healthy_run(dtype):
    x = unknown(1 << 20).to(dtype)
    loss = x.sum()
    assert loss.item() == 1 and x[:3].tolist() == [1, 1, 1] and x[:2].cpu().float().sum() == 2
    assert loss.isfinite() and not loss.isnan() and not loss.isinf() and loss < math.inf
    assert x.isfinite().all() and not x.isnan().any() and loss == loss
    assert x.cpu().isfinite().all()


def test_unknown_values_spoil_known_ones():
    count = torch.zeros(2, device="cuda")
    count += unknown(2)
    assert count.tolist() == [1, 1]
    count.fill_(3)
    assert count.tolist() == [3, 3]


def test_tokens_are_valid_and_not_special():
    scores = unknown(4, 32000)
    picks = [scores.argmax(-1), scores.max(-1).indices, scores.softmax(-1).multinomial(1)]
    picks.append(torch.distributions.Categorical(logits=scores).sample())
    for tokens in picks:
        assert all(1000 < token < 31000 for token in tokens.flatten().tolist())


def test_experts_are_chosen_evenly():
    chosen = unknown(64, 8).topk(2).indices
    assert chosen.flatten().bincount().tolist() == [16] * 8
    assert all(len(set(row)) == 2 for row in chosen.tolist())
    order = chosen.flatten().argsort()
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(128, device="cuda")
    assert order[inverse].tolist() == list(range(128))
    assert sorted(unknown(3, 9).argsort(dim=1, stable=True)[1].tolist()) == list(range(9))


def test_unknown_shapes_are_the_largest_possible():
    x = unknown(5, 7)
    assert x[x > 0].shape == x.unique().shape == x.unique_consecutive().shape == (35,)
    assert x.nonzero().shape == (35, 2) and x.unique(dim=0).shape == (5, 7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_factorisation_that_reads_its_progress_ends_well(dtype):
    if dtype.is_complex and torch.__version__ < "2.16":
        pytest.skip("older releases may call MAGMA, whose use of cuBLAS has no stand-ins")
    matrices = unknown(2, 300, 300).to(dtype)
    assert not torch.linalg.ldl_factor_ex(matrices, hermitian=True, check_errors=True).info.any()


def test_a_scaler_finds_no_overflow():
    model = nn.Linear(8, 8).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(init_scale=4, growth_interval=2)
    for _ in range(4):
        scaler.scale(model(unknown(2, 8)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 16 and len(optimizer.state) == 2


def test_draws_on_the_device_leave_the_cpus_generator_alone():
    before = torch.get_rng_state()
    order = torch.randperm(50, device="cuda").tolist()
    tokens = torch.randint(3, 9, (100,), device="cuda").tolist()
    assert sorted(order) == list(range(50)) and set(tokens) == set(range(3, 9))
    assert torch.equal(before, torch.get_rng_state())


def test_a_model_on_the_cpu_takes_no_memory():
    before = resident_mib()
    model = nn.Sequential(nn.Embedding(65536, 4096, 0), *(nn.Linear(8192, 8192) for _ in range(8)))
    model.extra = nn.Parameter(torch.randn(8192, 8192) * 0.02)
    nn.init.trunc_normal_(model[1].weight, 5, a=4, b=6)
    nn.init.ones_(model[2].weight)
    model[3].weight.data.normal_().mul_(0.1)
    size = sum(p.nbytes for p in model.parameters())
    allocated = torch.cuda.memory_allocated()
    model = copy.deepcopy(model).cuda()
    assert torch.cuda.memory_allocated() - allocated == size > 3 << 30
    saved = {name: value.cpu().half() for name, value in model.state_dict().items()}
    model.cpu().bfloat16().load_state_dict(saved)
    assert resident_mib() - before < 100


def test_data_on_the_cpu_stays_real():
    data = torch.randn(1 << 20)
    data.copy_(torch.arange(1 << 20))
    assert (data * 2).clone().double()[-1] == 2 * ((1 << 20) - 1)
    assert torch.full((1 << 20,), 3.0).half().zero_().add_(1).sum(dtype=torch.long) == 1 << 20
    assert 0.14 < (torch.rand(1 << 20) < 0.15).float().mean() < 0.16


def test_pytorchs_own_integer_samples_agree_with_the_cpu():
    from torch.testing._internal.common_methods_invocations import op_db

    def to_device(value):
        return value.cuda() if torch.is_tensor(value) else value

    # These draw, leave memory unset or read past a view, or take NVRTC's time or a device.
    left_out = ("rand", "empty", "geometric", "as_strided", "resize", "special.", "jiterator", "to")
    left_out += ("tensor_split",)  # Its sections must stay on the CPU.
    checked = 0
    for op in random.Random(0).sample(op_db, 250):
        has_integers = torch.int64 in op.supported_dtypes("cuda") & op.supported_dtypes("cpu")
        if not has_integers or any(word in op.name for word in left_out):
            continue
        for sample in itertools.islice(op.sample_inputs("cpu", torch.int64), 3):
            given = ((sample.input, *sample.args), sample.kwargs)
            args, kwargs = tree_map(to_device, given)
            found, wanted = op(*args, **kwargs), op(*given[0], **given[1])
            torch.testing.assert_close(
                found, wanted, equal_nan=True, check_device=False, msg=op.name
            )
            checked += 1
    assert checked > 300
