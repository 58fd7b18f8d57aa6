"""Cases from MNN's JSON dump of a model."""
