// Both forms of GELU, for REAL a float or a vector of them.

// The normal distribution's tail beyond t >= 0. GLSL has no erf and elsewhere it is slow, so this is
// 2 to the power of a minimax polynomial, which is within 5e-8 of the tail and falls without end.
FUNCTION REAL normal_tail(REAL t) {
    REAL power = -2.40025702e-6f * t + 3.49081638e-5f;
    power = power * t - 1.68201455e-4f;
    power = power * t - 1.73050139e-4f;
    power = power * t + 7.10172905e-3f;
    power = power * t - 5.25169969e-2f;
    power = power * t - 0.459203064f;
    power = power * t - 1.15110564f;
    return fast_exp2(power * t - 1.0f);
}

FUNCTION REAL gelu_f32(REAL x) {
    REAL tail = normal_tail(fabs(x));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

// (1 + tanh(t)) / 2 as a sigmoid, in which nothing cancels. The constants hold -2 log2(e) too.
FUNCTION REAL gelu_tanh_f32(REAL x) {
    return x * fast_reciprocal(1.0f + fast_exp2(x * (-2.30220819f - 0.102943239f * (x * x))));
}
