import torch

from ferrule import _core

__version__ = f"{torch.__version__.partition('+')[0]}+ferrule.{_core.version}"
