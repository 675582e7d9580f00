#include "runtime/options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/kv_rows.h"

namespace llama {
namespace {

void override_with(float& setting, float value, const char* name) {
    if (!std::isfinite(value) || value < 0) fail(Status::invalid_argument, name, " cannot be ", value);
    if (value > 0) setting = value;
}

void override_rope(Rope& rope, const RopeOverrides& given) {
    using enum RopeOverrides::Scaling;
    override_with(rope.base, given.base, "rope_freq_base");
    override_with(rope.scale, given.scale, "rope_freq_scale");
    override_with(rope.magnitude, given.magnitude, "yarn_attn_factor");
    if (given.original_length != 0) {
        rope.original_length = checked_count("yarn_orig_ctx", given.original_length, Hyperparameters::max_length);
    }
    if (given.scaling == none) rope.scale = 1;
    if (given.scaling != own && given.scaling != yarn) rope.yarn.reset();
    if (given.scaling == yarn && !rope.yarn) rope.yarn = Rope::Yarn{};
    if (!rope.yarn) return;
    override_with(rope.yarn->fast_turns, given.fast_turns, "yarn_beta_fast");
    override_with(rope.yarn->slow_turns, given.slow_turns, "yarn_beta_slow");
    rope.yarn->mix = given.yarn_mix.value_or(rope.yarn->mix);
    if (!(rope.yarn->mix <= 1)) fail(Status::invalid_argument, "yarn_ext_factor cannot be ", rope.yarn->mix);
}

} // namespace

int checked_count(const char* name, int64_t value, int64_t highest) {
    if (value < 1 || value > highest) fail(Status::invalid_argument, name, " must be 1 to ", highest, ", not ", value);
    return static_cast<int>(value);
}

int context_length(const Hyperparameters& sizes, const ContextOptions& options) {
    const int64_t own = std::min<int64_t>(sizes.n_ctx_train, ContextOptions::max_tokens);
    return checked_count("n_ctx", options.n_ctx != 0 ? options.n_ctx : own, ContextOptions::max_tokens);
}

Hyperparameters with_options(Hyperparameters sizes, const ContextOptions& options) {
    override_rope(sizes.rope, options.rope);
    sizes.pooling = options.pooling.value_or(sizes.pooling);
    sizes.n_ctx = context_length(sizes, options);
    return sizes;
}

Graph with_kv_types(Graph graph, const ContextOptions& options) {
    const auto checked = [](Type type, int head_size) {
        const TypeInfo& format = info(type);
        if (!is_kv_type(type))
            fail(Status::unsupported, "a KV cache of type ", format.name,
                 " is not supported (these are: F16, Q8_0, Q4_0)");
        if (head_size % format.block_size != 0) {
            fail(Status::unsupported, "a KV cache of type ", format.name, " needs heads that are a multiple of ",
                 format.block_size, " wide, not ", head_size);
        }
        return type;
    };
    for (KvShape& cache : graph.memory.caches) {
        cache.key_type = checked(options.key_type, cache.key_size);
        cache.value_type = checked(options.value_type, cache.value_size);
    }
    return graph;
}

MemoryOptions memory_options(const ContextOptions& options) {
    if (options.n_checkpoints > MemoryOptions::max_checkpoints) {
        fail(Status::invalid_argument, "n_checkpoints must be 0 to ", MemoryOptions::max_checkpoints, ", not ",
             options.n_checkpoints);
    }
    const int n_sequences = checked_count("n_seq_max", options.n_sequences, ContextOptions::max_sequences);
    return {std::max(n_sequences, options.spare_sequences ? 256 : 1), static_cast<int>(options.n_checkpoints),
            options.whole_windows};
}

} // namespace llama
