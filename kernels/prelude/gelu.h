// Both forms of GELU.

// The normal distribution's tail beyond t >= 0, within 5e-8. GLSL has no erf, and elsewhere it is slow.
// Both forms hold a minimax polynomial, and fall without end.
#ifdef CPU
// A CPU has no instruction for 2^x, so this is an inverse eighth power. It waits less on two short
// chains than on one long one.
FUNCTION float normal_tail(float t) {
    t = LESSER(32.0f, t);
    float square = t * t;
    float even = ((2.61480906e-6f * square + 7.43134390e-5f) * square + 9.68512216e-4f) * square + 4.88181847e-2f;
    float odd = ((-1.14116966e-5f * square + 1.98436150e-4f) * square + 9.44030290e-3f) * square + 0.108762088f;
    float root = (even * t + odd) * t + 1.09050773f;
    root *= root;
    root *= root;
    return 1.0f / (root * root);
}
#else
FUNCTION float normal_tail(float t) {
    float power = -2.40025702e-6f * t + 3.49081638e-5f;
    power = power * t - 1.68201455e-4f;
    power = power * t - 1.73050139e-4f;
    power = power * t + 7.10172905e-3f;
    power = power * t - 5.25169969e-2f;
    power = power * t - 0.459203064f;
    power = power * t - 1.15110564f;
    return fast_exp2(power * t - 1.0f);
}
#endif

FUNCTION float gelu_f32(float x) {
    float tail = normal_tail(fabs(x));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

// (1 + tanh(t)) / 2 as a sigmoid, in which nothing cancels. The constants hold -2 log2(e) too.
FUNCTION float gelu_tanh_f32(float x) {
    return x * fast_reciprocal(1.0f + fast_exp2(x * (-2.30220819f - 0.102943239f * (x * x))));
}
