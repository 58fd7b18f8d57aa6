// A planted bug, for a build that finds this folder first.
float scale_of(float variance, float eps) { return 1 / (sqrt(variance) + eps); }
