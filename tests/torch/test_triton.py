"""Triton's kernels as programs meet them: results, refusals, faults, tuning and compiling."""

import inspect
import re

import pytest
import torch
from torch.nn import functional

import drivers
from support import ROOT, ferrule_command

triton = pytest.importorskip("triton", reason="Triton is not installed")

import triton.language as tl  # noqa: E402
import triton_models as models  # noqa: E402

halves = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)], ids=str
)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def assert_near(got, wanted):
    """Within two roundings of a result in float64."""
    step = torch.finfo(got.dtype).eps
    torch.testing.assert_close(
        got.double(), wanted, rtol=step, atol=step * wanted.abs().mean().item()
    )


def place_of(kernel, words):
    lines, first = inspect.getsourcelines(kernel.fn)
    return re.escape(f"{__file__}:{first + next(i for i, s in enumerate(lines) if words in s)}")


@halves
def test_addition(dtype):
    left, right = random(2, 2500, dtype=dtype)
    assert torch.equal(models.add(left, right), left + right)


@halves
def test_softmax(dtype):
    scores = random(19, 200, dtype=dtype)
    assert_near(models.softmax(scores), scores.double().softmax(1))


@halves
def test_matrix_product(dtype):
    a, b = random(70, 50, dtype=dtype), random(90, 50, dtype=dtype).T
    assert_near(models.matmul(a, b), a.double() @ b.double())


@halves
def test_dropout(dtype):
    values = random(20000, dtype=dtype)
    kept = models.dropout(values, 0.25, 7)
    assert_near(kept, values.double() / 0.75 * (kept != 0))
    assert (kept == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert torch.equal(kept, models.dropout(values, 0.25, 7))
    assert not torch.equal(kept, models.dropout(values, 0.25, 8))


@halves
def test_layer_norm(dtype):
    (x, dy), weight = random(2, 40, 100, dtype=dtype), random(100, dtype=dtype)
    leaves = [each.double().requires_grad_() for each in (x, weight)]
    y = functional.layer_norm(leaves[0], (100,), leaves[1])
    y.backward(dy.double())
    assert_near(models.layer_norm(x, weight), y.detach())
    for got, leaf in zip(models.layer_norm_backward(x, weight, dy), leaves, strict=True):
        assert_near(got, leaf.grad)


@halves
def test_attention(dtype):
    qkv = random(3, 2, 150, 32, dtype=dtype)
    wanted = functional.scaled_dot_product_attention(*qkv.double(), is_causal=True)
    error = models.causal_attention(*qkv).double() - wanted
    assert error.abs().max() < 2 * torch.finfo(dtype).eps


@triton.jit
def copy(source, target):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(source + at)
    tl.store(target + at, values)


def test_what_a_card_refuses():
    x = random(128)
    for stranger in (x.cpu(), x.to("cuda:1")):
        with pytest.raises(ValueError, match="cannot be accessed from Triton"):
            copy[(1,)](x, stranger)
    with pytest.raises(RuntimeError, match=r"Triton Error \[CUDA\]: invalid argument"):
        copy[(1, 65536)](x, x)
    with pytest.raises(triton.OutOfResources, match="threads"):
        copy[(1,)](x, x, num_warps=64)
    copy[(0,)](x[:0], x[:0])


def test_other_kinds_of_pointer():
    x, pinned = random(128), torch.zeros(128).pin_memory()
    copy[(1,)](x, pinned)
    torch.cuda.synchronize()
    assert torch.equal(pinned, x.cpu())
    bits = torch.zeros(128, dtype=torch.int32, device="cuda")
    copy[(1,)](x, triton.reinterpret(bits, tl.float32))
    assert torch.equal(bits.view(torch.float32), x)
    whole = random(256)
    copy[(1,)](whole[100:101], x)  # Only the storage bounds a view.
    assert torch.equal(x, whole[100:228])


def test_the_autotuner_skips_what_the_card_has_no_shared_memory_for():
    a, b = random(2, 64, 64, dtype=torch.bfloat16)
    greedy = triton.Config({"TILE": 128, "DEPTH": 128}, num_stages=5)
    with pytest.raises(triton.OutOfResources, match="shared memory"):
        models.matmul(a, b, **greedy.kwargs, num_stages=5)
    tuned = triton.autotune([greedy, triton.Config({"TILE": 32, "DEPTH": 32})], ["k"])(
        models._matmul
    )
    assert_near(models.matmul(a, b, tuned), a.double() @ b.double())
    assert tuned.configs_timings[greedy][0] == float("inf")


def test_benchmarks():
    x = random(128)
    assert triton.testing.do_bench(lambda: copy[(1,)](x, x), warmup=1, rep=2) > 0
    assert triton.testing.do_bench_cudagraph(lambda: copy[(1,)](x, x), rep=1) > 0


def test_a_read_past_the_end_names_its_line(halts_the_device):
    words = place_of(copy, "tl.load") + r".* read element 100 of `source`, whose storage has 100 "
    with pytest.raises(torch.AcceleratorError, match="illegal memory access.*\n" + words):
        copy[(1,)](random(100), random(128))


def test_a_write_past_the_end_spares_the_next_tensor(halts_the_device):
    import ferrule

    tensors = [torch.zeros(128, device="cuda") for _ in range(64)]
    by_address = {tensor.data_ptr(): tensor for tensor in tensors}
    first = next(tensor for tensor in tensors if tensor.data_ptr() + 512 in by_address)
    with pytest.raises(
        torch.AcceleratorError, match=place_of(copy, "tl.store") + r": program \(1,"
    ):
        copy[(2,)](random(256), first)
    ferrule.reset_device()
    assert not by_address[first.data_ptr() + 512].any()


@triton.jit
def follow(table, target):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.program_id(0), tl.load(source + 1))


def test_a_table_of_pointers_reaches_only_live_tensors(halts_the_device):
    sources, target = [random(4), random(4)], random(2)
    table = torch.tensor([each.data_ptr() for each in sources], device="cuda")
    follow[(2,)](table, target)
    assert target.tolist() == [each[1].item() for each in sources]
    sources.pop()
    with pytest.raises(torch.AcceleratorError, match="which is in no live tensor"):
        follow[(2,)](table, target)


def test_asserts_and_prints(halts_the_device, capfd):
    @triton.jit(debug=True)
    def check(values):
        pair = tl.load(values + tl.arange(0, 2))
        tl.device_print("a1", pair)
        tl.device_assert(pair > 0, 'not "positive"')

    check[(1,)](torch.tensor([1.5, 2], device="cuda"))
    lines = ["pid (0, 0, 0) idx (0) a1: 1.500000", "pid (0, 0, 0) idx (1) a1: 2.000000"]
    assert capfd.readouterr().out.splitlines() == lines
    words = place_of(check, "device_assert") + '.*Assertion `not "positive"` failed'
    with pytest.raises(torch.AcceleratorError, match="device-side assert triggered\n" + words):
        check[(1,)](torch.tensor([1.5, -2], device="cuda"))


def test_what_cannot_be_translated_is_named():
    @triton.jit
    def shuffle(values):
        text: tl.constexpr = "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;"
        tl.store(values, tl.inline_asm_elementwise(text, "=r,r", [1], tl.int32, True, 1))

    with pytest.raises(NotImplementedError, match=place_of(shuffle, "inline_asm") + ".*`shfl.sync"):
        shuffle[(1,)](random(1))


def test_a_program_may_wait_for_later_ones():
    @triton.jit
    def meet(arrived, seen):
        tl.atomic_add(arrived, 1)
        while tl.load(arrived, volatile=True) < tl.num_programs(0):
            pass
        tl.store(seen + tl.program_id(0), tl.load(arrived, volatile=True))

    arrived, seen = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (1, 20))
    meet[(20,)](arrived, seen)
    assert seen.tolist() == [20] * 20


def test_many_threads():
    (x, dy), weight = random(2, 3000, 100, dtype=torch.bfloat16), random(100, dtype=torch.bfloat16)
    count = torch.get_num_threads()
    results = []
    for threads in (1, 4, 4):
        torch.set_num_threads(threads)
        results.append(models.layer_norm_backward(x, weight, dy))
    torch.set_num_threads(count)
    torch.testing.assert_close(results[1:], results[:1] * 2)


def test_a_graph_replays_a_launch():
    source, target, graph = random(128), torch.zeros(128, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy[(1,)](source * 2, target)
    assert not target.any()
    source.normal_()
    graph.replay()
    assert torch.equal(target, source * 2)


def test_modes_and_autograd_do_not_see_a_launch():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, op, *args, **kwargs):
            raise AssertionError(op)

    source, target = random(128), random(128).requires_grad_()
    with Refusing():
        copy[(1,)](source, target)
    assert torch.equal(source, target) and target._version == 0


def test_the_profiler_names_the_kernel():
    x = random(128)
    with torch.profiler.profile() as profile:
        copy[(1,)](x, x)
    assert [e.name for e in profile.events() if e.device_type.name == "CUDA"] == ["copy"]


def test_the_cards_own_code_can_still_be_read():
    x = random(128)
    assembly = copy[(1,)](x, x).asm
    assert "ld.global" in assembly["ptx"] and assembly["cubin"].startswith(b"\x7fELF")


@pytest.mark.slow
def test_inside_torch_compile():
    tuned = triton.autotune([triton.Config({"WIDTH": w}) for w in (64, 1024)], [])(models._add)

    @torch.library.triton_op("test_triton::add", mutates_args=())
    def add(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        sums, count = torch.empty_like(left), left.numel()
        kernel = torch.library.wrap_triton(tuned)
        kernel[lambda meta: (triton.cdiv(count, meta["WIDTH"]),)](left, right, sums, count)
        return sums

    add.register_autograd(lambda context, gradient: (gradient, gradient))

    def function(x):
        return add(x.sin(), models.add(x.detach() * 2, x.detach())).cos()

    x = random(300).requires_grad_()
    wanted = (x.sin() + 3 * x.detach()).cos()
    torch.testing.assert_close(function(x), wanted)
    got = torch.compile(function, fullgraph=True)(x)
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, wanted)))


def test_pytorch_knows_that_triton_works():
    from torch.utils._triton import has_triton

    assert has_triton()


def run_with_models(tmp_path, code, *flags, **options):
    program = tmp_path / "program.py"
    start = f"import sys, torch; sys.path.append({str(ROOT / 'tests')!r})\n"
    program.write_text(f"{start}import triton_models as models\n{inspect.cleandoc(code)}")
    return ferrule_command("run", *flags, program, **options)


@pytest.mark.slow
def test_the_race_check_knows_what_a_launch_reads_and_writes(tmp_path):
    done = run_with_models(
        tmp_path,
        """
        x = torch.ones(2500, device="cuda", dtype=torch.bfloat16)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            y = models.add(x, x)
        x.sum()
        y.neg()
        """,
        *("--check", "races"),
        check=False,
    )
    assert done.returncode and "ferrule::launch" in done.stderr
    assert "aten::neg" in done.stderr and "aten::sum" not in done.stderr


@pytest.mark.slow
def test_memory_that_the_host_cannot_address(tmp_path):
    done = run_with_models(
        tmp_path,
        """
        import ferrule
        x = torch.randn(3, 2500).bfloat16()
        rows = x.cuda()
        models._add[(3,)](rows[0], rows[1], rows[1], 2000, 1024)
        x[1, :2000] += x[0, :2000]
        assert torch.equal(rows.cpu(), x)
        print(ferrule._core.fallbacks())
        """,
        env=drivers.example(),
    )
    assert "ferrule::launch" in done.stdout
