"""Cases from an ONNX model: `tracing` finds its shapes, and `matching` its ops."""
