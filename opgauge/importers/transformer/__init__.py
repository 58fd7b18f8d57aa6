"""Cases from the sizes of a transformer, as a config.json or a GGUF file gives them."""
