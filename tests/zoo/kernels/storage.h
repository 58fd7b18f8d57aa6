#ifdef HALF
#define STORED half
#define LOAD(p, i) vload_half(i, p)
#define STORE(p, i, v) vstore_half(v, i, p)
#else
#define STORED float
#define LOAD(p, i) (p)[i]
#define STORE(p, i, v) (p)[i] = (v)
#endif

// For planted bugs: what f16 arithmetic would make of a value.
float as_f16(float value) {
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
}
