#include "backends/probe.h"
#include "capi/context_handle.h"

using namespace llama;
using namespace llama::capi;

namespace {

const std::vector<Profile::Entry>& profile_of(const llama_context* ctx) {
    const std::optional<Profile>& profile = live(ctx).context.profile;
    if (!profile) fail(Status::invalid_argument, "the context is not being profiled: call llama_set_profiling first");
    return profile->entries();
}

} // namespace

llama_status llama_set_profiling(llama_context* ctx, bool on) {
    return guard_status([&] { idle(ctx).profile = on ? std::optional(Profile()) : std::nullopt; });
}

int32_t llama_n_op_profiles(const llama_context* ctx) {
    return guard(-1, [&] { return static_cast<int32_t>(profile_of(ctx).size()); });
}

llama_status llama_get_op_profile(const llama_context* ctx, int32_t i, llama_op_profile* out) {
    return guard_status([&] {
        const auto& entries = profile_of(ctx);
        if (i < 0 || i >= std::ssize(entries)) fail(Status::invalid_argument, "there is no profile at index ", i);
        const auto& [name, calls, seconds, cost] = entries[i];
        *not_null(out, "out") = {name.c_str(), calls, seconds, cost.bytes, cost.multiply_adds, cost.integer, {}};
    });
}

llama_status llama_measure_limits(llama_context* ctx, llama_limits* out) {
    return guard_status([&] {
        not_null(out, "out");
        const Limits limits = idle(ctx).measure_limits();
        *out = {limits.bytes, limits.integer_multiply_adds, limits.float_multiply_adds, {}};
    });
}

llama_status llama_probe_device(llama_context* ctx, const char* device, llama_device_probe* out) {
    return guard_status([&] {
        not_null(out, "out");
        const Context& context = idle(ctx);
        ThreadPool threads(context.n_threads());
        const auto [read, upload, launch, bytes, seconds] =
            probe_device(not_null(device, "device"), context.graph(), threads);
        *out = {read, upload.pinned, upload.pageable, launch, bytes, seconds, {}};
    });
}
