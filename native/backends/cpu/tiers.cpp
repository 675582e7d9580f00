#include "backends/cpu/tiers.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#include <cstdlib>
#include <string_view>

#include "base/error.h"

#ifndef LLAMA_EMULATES_TIERS
#define LLAMA_EMULATES_TIERS false
#endif

namespace llama::cpu {

// Those that the build has for this architecture.
// clang-format off
namespace baseline { const Kernels& kernels(); }
namespace avx2     { const Kernels& kernels(); }
namespace avxvnni  { const Kernels& kernels(); }
namespace avx512bw { const Kernels& kernels(); }
namespace avx512   { const Kernels& kernels(); }
namespace dotprod  { const Kernels& kernels(); }
namespace i8mm     { const Kernels& kernels(); }
// clang-format on

namespace {

#if defined(__x86_64__)

void add_vector_tiers(std::vector<const Kernels*>& tiers) {
    // The builtins also ask whether the system saves the wider registers. Every CPU with AVX2 and FMA has F16C.
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
    const bool has_avx512 =
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    if ((has_avx512 && __builtin_cpu_supports("avx512vnni")) || LLAMA_EMULATES_TIERS)
        tiers.push_back(&avx512::kernels());
    if (has_avx512 || LLAMA_EMULATES_TIERS) tiers.push_back(&avx512bw::kernels());
    if (features & 1 << 4 || LLAMA_EMULATES_TIERS) tiers.push_back(&avxvnni::kernels());
    tiers.push_back(&avx2::kernels());
}

#elif defined(__aarch64__) && (defined(__APPLE__) || defined(__linux__))

void add_vector_tiers(std::vector<const Kernels*>& tiers) {
#ifdef __APPLE__
    const auto has = [](const char* feature) {
        int value = 0;
        size_t size = sizeof value;
        return sysctlbyname(feature, &value, &size, nullptr, 0) == 0 && value != 0;
    };
    const bool has_dotprod = has("hw.optional.arm.FEAT_DotProd"), has_i8mm = has("hw.optional.arm.FEAT_I8MM");
#else
    // HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
    const bool has_dotprod = getauxval(AT_HWCAP) & 1 << 20, has_i8mm = getauxval(AT_HWCAP2) & 1 << 13;
#endif
    if (has_dotprod && has_i8mm) tiers.push_back(&i8mm::kernels());
    if (has_dotprod) tiers.push_back(&dotprod::kernels());
}

#else

void add_vector_tiers(std::vector<const Kernels*>&) {}

#endif

} // namespace

std::vector<const Kernels*> usable_tiers() {
    // In a virtual machine, asking the processor is slow. The list outlasts the exit, as other threads may.
    static const auto& usable = *new std::vector([] {
        std::vector<const Kernels*> tiers;
        add_vector_tiers(tiers);
        tiers.push_back(&baseline::kernels());
        return tiers;
    }());
    return usable;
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

// Prefetches gain a third on Skylake and lose a tenth on Zen 4. On Zen 5, non-temporal ones gain up to a half.
Streaming best_streaming() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_is("intel")) return Streaming::prefetched;
    constexpr unsigned zen5 = 26;
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const unsigned family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF);
    if (__builtin_cpu_is("amd") && family >= zen5) return Streaming::non_temporal;
#endif
    return Streaming::unaided;
}

} // namespace llama::cpu
