// GELU in its tanh form, as x * sigmoid(2t). GLSL's own tanh may be built from exponentials that
// overflow, and then gives NaN far from zero.
float gelu(float x) {
    const float t = 0.7978845608 * (x + 0.044715 * x * x * x);
    return x / (1.0 + exp(min(-2.0 * t, 80.0)));
}
