"""Ascend's layers and functions for models, and `transfer_to_npu`."""

from . import function, module

globals().update({name: getattr(each, name) for each in (function, module) for name in each.NAMES})
