#include "backends/cpu/tiers.h"

#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace llama::cpu {

std::vector<const Kernels*> usable_tiers() {
    std::vector<const Kernels*> tiers;
#ifdef __x86_64__
    // These also ask whether the system saves the wider registers. Every CPU with AVX2 and FMA has F16C.
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        tiers.push_back(&avx512::kernels());
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) tiers.push_back(&avx2::kernels());
#endif
    tiers.push_back(&baseline::kernels());
    return tiers;
}

const Kernels& chosen_tier() {
    const char* const setting = std::getenv("LLAMA_CPU_TIER");
    const std::string_view wanted = setting ? setting : "";
    std::string names;
    for (const Kernels* tier : usable_tiers()) {
        if (wanted.empty() || wanted == tier->name) return *tier;
        names += concat(names.empty() ? "" : ", ", tier->name);
    }
    fail(Status::backend, "LLAMA_CPU_TIER is '", wanted, "', but this machine runs only: ", names);
}

} // namespace llama::cpu
