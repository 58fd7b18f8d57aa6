// Comes after every HIP source. Neither runtime can list a kernel's parameters, so the compiler
// writes them into a table for hip.py: each one's size, with a flag for its kind.
namespace opgauge {
template <class T> struct Kind { static constexpr unsigned flag = 0; };
template <class T> struct Kind<T*> { static constexpr unsigned flag = 1u << 31; };
template <class T> struct Kind<T* __restrict__> : Kind<T*> {};
template <> struct Kind<float> { static constexpr unsigned flag = 1u << 30; };
template <> struct Kind<double> : Kind<float> {};
template <> struct Kind<int> { static constexpr unsigned flag = 1u << 29; };
template <> struct Kind<unsigned> : Kind<int> {};
template <> struct Kind<long> : Kind<int> {};
template <> struct Kind<unsigned long> : Kind<int> {};
template <> struct Kind<long long> : Kind<int> {};
template <> struct Kind<unsigned long long> : Kind<int> {};

struct Table { unsigned words[257]; };
template <class Function> struct Signature;
template <class... T> struct Signature<void (*)(T...)> {
    static constexpr __device__ Table table() { return {{(unsigned(sizeof(T)) | Kind<T>::flag)...}}; }
};
}  // namespace opgauge

extern "C" {
__device__ __attribute__((used)) opgauge::Table opgauge_signature =
    opgauge::Signature<decltype(&OPGAUGE_ENTRY)>::table();
}
