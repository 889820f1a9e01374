"""Cases and results as safetensors files, for backends in any language. See docs/exchange.md."""
