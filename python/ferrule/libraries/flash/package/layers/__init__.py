"""Only the rotary embedding is supplied."""
