// The last step of the formula, in the case's form.
#ifdef ONE_PLUS_GAMMA
#define GAIN(gamma) (1.0f + (gamma))
#else
#define GAIN(gamma) (gamma)
#endif

#ifdef NO_BETA
#define AFFINE(normal, gamma, beta) ((normal) * GAIN(gamma))
#else
#define AFFINE(normal, gamma, beta) ((normal) * GAIN(gamma) + (beta))
#endif
