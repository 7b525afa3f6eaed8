"""FlashAttention 2 over PyTorch's ops. `package` is what programs import as `flash_attn`."""
