"""Holds one entry of PyTorch's OpInfo database, on the device, to the CPU.

An entry runs in each dtype that it lists for CUDA, on up to 8 samples, a seeded choice among its
first 48. It must give the CPU's shapes, dtypes, values and gradients, and in float32 its `out=` and
in-place forms must agree too. Values in half precision are held to float64, since the CPU's kernels
round where CUDA's do not. Random and uninitialised results are checked only for shape, dtype and
device, and a sample that the CPU cannot run only has to run. A dtype that the entry does not list
must be refused, and its bad inputs must get CUDA's errors. The samples are too small to show a sum
that is kept in half precision: test_numerics.py does that.

Each `check_*` returns whether the entry has anything to check, and raises if the device fails.
"""

import functools
import itertools
import random
import re
import unittest

import torch
from torch.testing import assert_close
from torch.testing._internal.common_device_type import onlyCPU
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = "cuda:0"
SAMPLES_DRAWN, SAMPLES_RUN = 48, 8
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
# None is under 1, so what overflows in a derivative's first factor overflows in the reference too.
GRADIENT_CYCLE = torch.tensor([1, -1.25, 1.5, -1, 1.75, 2, -1.5])
SPARSE_LAYOUTS = [getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")]
KINDS_OF_REFUSAL = (NotImplementedError, RuntimeError, TypeError, ValueError, AssertionError)
# On CUDA too these, or their gradients, take several steps, of which one overflows or rounds too
# far for float64 to be the reference. They are held to the CPU in their own dtype.
ROUNDED_IN_STEPS = {
    torch.float16: {
        *("div.no_rounding_mode", "true_divide", "pow", "__rpow__", "masked.prod", "logcumsumexp"),
        *("nn.functional.normalize", "nn.functional.soft_margin_loss"),
    },
    torch.bfloat16: {
        *("div.trunc_rounding", "logcumsumexp"),
        *("nn.functional.normalize", "nn.functional.bilinear"),
    },
}


def is_tensor(value):
    return isinstance(value, torch.Tensor)


def is_skipped_on_cuda(entry, test_name):
    """Whether PyTorch's own test of that name skips the entry on CUDA, or expects it to fail."""

    def probe():
        pass

    for decorator in entry.get_decorators("TestCommon", test_name, "cuda", torch.float32, {}):
        if decorator in (onlyCPU, unittest.expectedFailure):
            return True
        if getattr(decorator(probe), "__unittest_skip__", False):
            return True
    return False


def choose(samples, count=SAMPLES_RUN):
    drawn = list(itertools.islice(samples, SAMPLES_DRAWN))
    return random.Random(0).sample(drawn, min(count, len(drawn)))


def copied(value, device, dtype=None):
    """A copy with the same strides, and the same neighbours in its storage."""
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return value if device == "cuda" else device
    if not is_tensor(value):
        return value
    device = device if value.is_cuda else "cpu"
    if value.layout != torch.strided or value.is_conj() or value.is_neg():
        copy = value.detach().to(device, dtype, copy=True)
    else:
        count = value.untyped_storage().nbytes() // value.element_size()
        whole = value.detach().as_strided([count], [1], 0).to(device, dtype, copy=True)
        copy = whole.as_strided(value.shape, value.stride(), value.storage_offset())
    return copy.requires_grad_(value.requires_grad)


def map_arguments(change, arguments):
    """Unlike `tree_map`, leaves a `torch.Size` as it is."""
    return tree_map(change, arguments, is_leaf=lambda each: isinstance(each, torch.Size))


def arguments_of(sample, device):
    everything = (sample.input, *sample.args), dict(sample.kwargs)
    return map_arguments(lambda each: copied(each, device), everything)


def widened(arguments, dtype, wide=torch.float32):
    def widen(value):
        if is_tensor(value) and value.dtype == dtype:
            return copied(value, "cpu", wide)
        return wide if value is dtype else value

    return map_arguments(widen, arguments)


def run_formula(entry, *args, **kwargs):
    """The CPU cannot run a jiterator function, but its entry gives the same in NumPy."""
    dtype = functools.reduce(torch.add, args).dtype
    arrays = [each.to(dtype).to(torch.promote_types(dtype, torch.double)).numpy() for each in args]
    return tree_map(lambda result: torch.tensor(result).to(dtype), entry.ref(*arrays, **kwargs))


def evaluate(entry, sample, arguments, differentiates):
    """Results and gradients, as two flat lists."""
    args, kwargs = arguments
    needs_formula = entry.name.startswith("jiterator") and args[0].is_cpu
    results = run_formula(entry, *args, **kwargs) if needs_formula else entry(*args, **kwargs)
    inputs = [each for each in tree_leaves(arguments) if is_tensor(each) and each.requires_grad]
    outputs = tree_leaves(sample.output_process_fn_grad(results)) if differentiates else []
    outputs = [each for each in outputs if is_tensor(each) and each.requires_grad]
    if not inputs or not outputs:
        return tree_leaves(results), []
    weights = []
    for output in outputs:
        pattern = GRADIENT_CYCLE[torch.arange(output.numel()) % 7].view(output.shape)
        weights.append(pattern.to(output.device, output.dtype))
    outputs = [each if each.layout == torch.strided else each.to_dense() for each in outputs]
    return tree_leaves(results), torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def assert_agree(got, want, dtype, *, has_values=True, dtypes=None, is_gradient=False):
    """`dtypes` maps the reference's dtypes to those that the device may give in their place."""
    assert len(got) == len(want), f"{len(got)} results, not {len(want)}"
    tolerance = TOLERANCES.get(dtype, 1e-4)
    for actual, expected in zip(got, want, strict=True):
        if not is_tensor(expected):
            assert not is_tensor(actual), f"a tensor, not {expected}"
            if isinstance(expected, int | float | complex):
                assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
            continue
        allowed = (dtypes or {}).get(expected.dtype, (expected.dtype,))
        if actual is not got[0]:
            allowed += (expected.dtype,)  # Statistics stay in float32.
        assert actual.dtype in allowed, f"dtype {actual.dtype}, not {expected.dtype}"
        assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
        assert actual.layout == expected.layout, f"layout {actual.layout}, not {expected.layout}"
        if not has_values:
            continue
        actual, expected = actual.detach().cpu(), expected.detach()
        if actual.dtype != expected.dtype:
            actual, expected = actual.to(expected.dtype), expected.to(actual.dtype).to(expected)
        if actual.layout != torch.strided:
            actual, expected = actual.to_dense(), expected.to_dense()
        slack = tolerance if expected.is_floating_point() or expected.is_complex() else 0
        scale = 1
        if is_gradient and dtype in TOLERANCES and expected.numel():
            # Rounded intermediates leave errors that follow the largest element.
            scale = max(1, expected.abs().nan_to_num(0, 0).max().item())
        assert_close(actual, expected, rtol=slack, atol=slack * scale, equal_nan=True)


def assert_on_device(results, arguments):
    given = tree_leaves(arguments)
    asks_for_cpu = any(str(each) == "cpu" for each in given if isinstance(each, str | torch.device))
    has_device_input = is_tensor(given[0]) and given[0].is_cuda if given else False
    if not asks_for_cpu and (has_device_input or "device" in arguments[1]):
        assert all(each.is_cuda for each in results if is_tensor(each)), "a result is on the CPU"


def references(entry, sample, dtype):
    """Arguments for the CPU: in the same dtype, then in a wider one, which may be nearer."""
    is_supported = dtype in entry.supported_dtypes("cpu")
    if is_supported:
        yield arguments_of(sample, "cpu"), None
    if dtype in TOLERANCES or not is_supported:
        dtypes = {torch.float32: (dtype,)}
        if dtype == torch.float16:
            dtypes[torch.complex64] = (torch.complex32,)
        if dtype == torch.bfloat16 and entry.name.startswith("fft."):
            dtypes[torch.float32] += (torch.float32,)  # CUDA promotes it.
        if dtype == torch.bool:
            dtypes[torch.float32] += (torch.int64, torch.float32)
        yield widened(arguments_of(sample, "cpu"), dtype), dtypes
    elif dtype == torch.float32:
        dtypes = {torch.float64: (dtype,), torch.complex128: (torch.complex64,)}
        yield widened(arguments_of(sample, "cpu"), dtype, torch.float64), dtypes


def as_cuda_gives(results, entry, arguments):
    """In evaluation, CUDA's batch norm returns the statistics that it used, and the CPU's none."""
    if entry.name not in ("native_batch_norm", "_native_batch_norm_legit"):
        return results
    args = arguments[0]
    if results[1].numel():
        return [results[0], *(each.to(statistic_dtype(each)) for each in results[1:])]
    mean, variance = (each.to(statistic_dtype(each)) for each in args[3:5])
    return [results[0], mean, (variance + args[-1]).rsqrt()]


def statistic_dtype(tensor):
    return torch.promote_types(tensor.dtype, torch.float32)


def hold_to_float64(entry, sample, dtype, differentiates, results, gradients):
    """The values alone: the dtypes have been checked."""
    reference = widened(arguments_of(sample, "cpu"), dtype, torch.float64)
    expected, expected_gradients = evaluate(entry, sample, reference, differentiates)
    dtypes = {
        torch.float64: (dtype, torch.float32, torch.float64),
        torch.complex128: (torch.complex32, torch.complex64, torch.complex128),
    }
    assert_agree(results, as_cuda_gives(expected, entry, reference), dtype, dtypes=dtypes)
    assert_agree(gradients, expected_gradients, dtype, dtypes=dtypes, is_gradient=True)


def compare_sample(entry, sample, dtype, differentiates):
    """Returns whether the results are a function of the inputs, or None if the CPU has none."""
    arguments = arguments_of(sample, "cuda")
    results, gradients = evaluate(entry, sample, arguments, differentiates)
    if entry.name != "cpu":
        assert_on_device(results, arguments)
    needs_float64 = dtype in TOLERANCES and entry.full_name not in ROUNDED_IN_STEPS[dtype]
    disagreement = None
    for reference, dtypes in references(entry, sample, dtype):
        state = torch.get_rng_state()
        try:
            expected, expected_gradients = evaluate(entry, sample, reference, differentiates)
        except RuntimeError:
            continue  # An option that only CUDA has, such as LU without pivoting.
        expected = as_cuda_gives(expected, entry, reference)
        is_random = not torch.equal(state, torch.get_rng_state())
        has_values = not is_random and not entry.has_nondeterministic_output
        has_values &= not re.match("(new_)?empty", entry.name)
        try:
            options = {"has_values": has_values and not needs_float64, "dtypes": dtypes}
            assert_agree(results, expected, dtype, **options)
            assert_agree(gradients, expected_gradients, dtype, is_gradient=True, **options)
        except AssertionError as error:
            disagreement = disagreement or error
            continue
        if has_values and needs_float64:
            hold_to_float64(entry, sample, dtype, differentiates, results, gradients)
        return has_values
    if disagreement:
        raise disagreement
    return None


def compare_variants(entry, sample, dtype):
    """The out= and in-place forms give what the plain form gives."""

    def run(op, **extra):
        args, kwargs = arguments_of(sample, "cuda")
        with torch.no_grad():
            args, kwargs = map_arguments(
                lambda a: a.detach() if is_tensor(a) else a, (args, kwargs)
            )
            return args[0], op(*args, **kwargs, **extra)

    first, plain = run(entry)
    results = tree_leaves(plain)
    if not results or not all(is_tensor(each) and each.layout == torch.strided for each in results):
        return
    expected = [each.cpu() for each in results]
    if entry.supports_out and not is_skipped_on_cuda(entry, "test_out"):
        outs = [each.new_empty(0) for each in results]
        if not sample.kwargs.get("as_tuple"):
            run(entry, out=outs[0] if is_tensor(plain) else tuple(outs))
            assert_agree(outs, expected, dtype)
    if entry.inplace_variant and is_tensor(first) and is_tensor(plain):
        fits = (first.shape, first.dtype) == (plain.shape, plain.dtype) and 0 not in first.stride()
        if fits and not sample.broadcasts_input:
            assert_agree([run(entry.inplace_variant)[0]], expected, dtype)


def check_dtype(entry, dtype):
    if dtype not in entry.supported_dtypes("cuda") or onlyCPU in entry.decorators:
        return False
    differentiates = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cuda")
    differentiates &= dtype.is_floating_point
    samples = choose(entry.sample_inputs(DEVICE, dtype, differentiates, set_seed=False))
    outcomes = [compare_sample(entry, sample, dtype, differentiates) for sample in samples]
    assert any(each is not None for each in outcomes), "the CPU can run none of its samples"
    if dtype == torch.float32:
        for sample in list(itertools.compress(samples, outcomes))[:3]:
            compare_variants(entry, sample, dtype)
    return True


def refusals_of(entry, dtypes):
    """For each dtype that the database does not list for CUDA, an iterator with each sample's
    error, or None. Making the samples may raise the last."""

    def errors_in(dtype):
        try:
            for sample in entry.sample_inputs(DEVICE, dtype, set_seed=False):
                try:
                    entry(sample.input, *sample.args, **sample.kwargs)
                    yield None
                except Exception as error:
                    yield error
        except Exception as error:
            yield error

    if is_skipped_on_cuda(entry, "test_dtypes"):
        return {}
    return {each: errors_in(each) for each in dtypes if each not in entry.supported_dtypes("cuda")}


def check_refusals(entry, dtypes):
    """An unlisted dtype fails on a sample, with a kind of error that CUDA has for that. Which of
    them it must be only PyTorch's CUDA build can say: see tests/dry/test_oracle.py."""
    refusals = refusals_of(entry, dtypes)
    for dtype, errors in refusals.items():
        errors = list(errors)
        assert any(errors) or not errors, f"takes {dtype}"
        for error in filter(None, errors):
            assert type(error) in KINDS_OF_REFUSAL, f"{dtype} raises {error!r}"
    return bool(refusals)


def check_errors(entry):
    """Bad input raises the type and words that the database gives for CUDA."""
    if not entry.error_inputs_func or is_skipped_on_cuda(entry, "test_errors"):
        return False
    for case in entry.error_inputs(DEVICE):
        sample = case.sample_input
        try:
            result = entry(sample.input, *sample.args, **sample.kwargs)
        except case.error_type as error:
            assert re.search(case.error_regex, str(error)), f"not {case.error_regex!r}: {error}"
        else:
            assert result is NotImplemented, f"does not raise {case.error_regex!r}"
    return True


def check_sparse(entry):
    layouts = [each for each in SPARSE_LAYOUTS if entry.supports_sparse_layout(each)]
    is_compared = False
    for layout in layouts:
        for sample in choose(sparse_samples(entry, layout), 4):
            args, kwargs = arguments_of(sample, "cpu")
            try:
                expected = tree_leaves(entry(*args, **kwargs))
            except (RuntimeError, ValueError, AssertionError):
                continue  # Not an option that the layout has.
            arguments = arguments_of(sample, "cuda")
            results = tree_leaves(entry(*arguments[0], **arguments[1]))
            assert_on_device(results, arguments)
            has_values = not re.match("empty|randn", entry.name)
            assert_agree(results, expected, torch.float32, has_values=has_values)
            is_compared = True
    return is_compared


def sparse_samples(entry, layout):
    """The dense samples whose first input can take the layout, in that layout."""
    blocks = {"blocksize": (1, 1)} if layout in (torch.sparse_bsr, torch.sparse_bsc) else {}
    for sample in entry.sample_inputs(DEVICE, torch.float32, set_seed=False):
        first = sample.input
        if not is_tensor(first):
            continue
        if first.layout == torch.strided and (layout == torch.sparse_coo or first.dim() == 2):
            sample.input = first.where(first > 0, 0).to_sparse(layout=layout, **blocks)
        if sample.input.layout == layout:
            yield sample
