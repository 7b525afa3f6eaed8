"""A `TestCase` whose assertions understand tensors, with Ascend's tolerances."""

import os
import random
import unittest
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Number
from typing import Any

import numpy
import torch

from .common_utils import set_npu_device

run_tests = unittest.main
_NUMERIC = (torch.Tensor, Number, numpy.bool_)


def _on_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return value.dequantize() if value.is_quantized else value.to_dense()
    return torch.from_numpy(numpy.array(value))


def _widened(value: Any) -> Any:
    return value.to(torch.complex128 if value.is_complex() else torch.double)


class TestCase(unittest.TestCase):
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device = ""

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: Any = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Numbers may differ by `prec`, wherever in the two they lie."""
        if isinstance(prec, str):
            prec, message = None, prec
        rest = (prec, message, allow_inf, exact_dtype)
        if isinstance(x, _NUMERIC) and isinstance(y, _NUMERIC):
            if isinstance(x, int) and isinstance(y, int) and prec is None:
                return super().assertEqual(x, y, message or None)
            first, second = _on_host(x), _on_host(y)
            if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor)):
                first, second = first.squeeze(), second.squeeze()
            elif self.exact_dtype if exact_dtype is None else exact_dtype:
                super().assertEqual(x.dtype, y.dtype, message or None)
            elif x.is_floating_point() and y.is_floating_point():
                second = second.to(first.dtype)
            torch.testing.assert_close(
                _widened(first),
                _widened(second),
                atol=self.precision if prec is None else float(prec),
                rtol=0,
                equal_nan=True,
                msg=message or None,
            )
        elif isinstance(x, Mapping) and isinstance(y, Mapping):
            super().assertEqual(set(x), set(y), message or None)
            for key in x:
                self.assertEqual(x[key], y[key], *rest)
        elif all(_is_sequence(each) for each in (x, y)):
            super().assertEqual(len(x), len(y), message or None)
            for first, second in zip(x, y, strict=True):
                self.assertEqual(first, second, *rest)
        else:
            super().assertEqual(x, y, message or None)

    def assertNotEqual(self, x: Any, y: Any, prec: Any = None, message: str = "") -> None:
        try:
            self.assertEqual(x, y, prec)
        except AssertionError:
            return
        self.fail(message or f"{x!r} == {y!r}")

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """The tolerance is absolute or relative, and is also the share that may lie beyond it."""
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            super().assertEqual(len(x), len(y), message)
            for first, second in zip(x, y, strict=True):
                self.assertRtolEqual(first, second, prec, prec16, auto_trans_dtype, message)
            return
        first, second = _on_host(x), _on_host(y)
        if auto_trans_dtype or isinstance(x, Sequence):
            first = first.to(second.dtype)
        elif isinstance(y, Sequence):
            second = second.to(first.dtype)
        super().assertEqual((first.shape, first.dtype), (second.shape, second.dtype), message)
        tolerance = {torch.half: prec16, torch.bfloat16: prec16, torch.bool: 0}.get(
            first.dtype, prec
        )
        first, second = _widened(first), _widened(second)
        self.assertTrue(first.isnan().equal(second.isnan()), message or "NaNs differ")
        errors = (first - second).abs().masked_fill((first == second) | first.isnan(), 0)
        relative = (errors / first.abs().maximum(second.abs())).masked_fill(errors == 0, 0)
        beyond = min(int((~(each <= tolerance)).sum()) for each in (errors, relative))
        if beyond > tolerance * errors.numel():
            self.fail(message or f"{beyond} of {errors.numel()} differ, by up to {errors.max()}")

    def assertExpectedInline(self, actual: str, expect: str) -> None:
        self.assertMultiLineEqual(expect, actual)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(each is obj for each in iterable), f"{obj!r} is not there")


def _is_sequence(value: Any) -> bool:
    is_sized = isinstance(value, Iterable) and hasattr(value, "__len__")
    return is_sized and not isinstance(value, str | bytes | Set) and getattr(value, "ndim", 1) > 0
