float scale_of(float variance, float eps) { return inversesqrt(variance + eps); }
