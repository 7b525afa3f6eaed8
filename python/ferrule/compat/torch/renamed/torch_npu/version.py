import importlib.metadata

__version__ = importlib.metadata.version("torch_npu")
