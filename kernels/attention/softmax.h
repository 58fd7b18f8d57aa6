// A softmax that is summed in pieces. Each piece weighs its scores against the largest that it has seen.

// While a query has seen no key, -inf less -inf would be a NaN.
FUNCTION float weight_of(float score, float largest) { return exp_f32(score - (largest == -F32_INF ? 0.0f : largest)); }

FUNCTION float share_of(float total) { return total == 0.0f ? 0.0f : fast_reciprocal(total); }

// Where a part of the keys leaves a head's `v_dim` sums, its largest score and its total weight.
#define LEFT_BY(head, part) (((head) * parts + (part)) * (v_dim + LANES))
