// Messages between the groups of a cluster, on CUDA devices with `clusters`. A mailbox lies in shared memory,
// and its barrier counts the bytes that arrive. A barrier over the cluster would need a memory fence, which
// costs more than the cluster gains.
typedef unsigned long long Barrier;

FUNCTION uint address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

FUNCTION uint address_in(uint group, const void* shared) {
    uint address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(address_of(shared)), "r"(group));
    return address;
}

FUNCTION void open_barrier(Barrier* barrier) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" :: "r"(address_of(barrier)) : "memory");
}

FUNCTION void expect_bytes(Barrier* barrier, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(address_of(barrier)), "r"(bytes) : "memory");
}

FUNCTION bool is_full(Barrier* barrier) {
    uint full;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                 : "=r"(full) : "r"(address_of(barrier)) : "memory");
    return full;
}

FUNCTION void send(float value, uint peer, float* place, Barrier* barrier) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];"
                 :: "r"(address_in(peer, place)), "f"(value), "r"(address_in(peer, barrier)) : "memory");
}
