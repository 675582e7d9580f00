#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "model/hyperparameters.h"

namespace llama {
namespace {

// How far a pair keeps its trained frequency: 1 for fast ones, falling to 0 for slow ones.
double kept_share(const Rope& rope, int pair) {
    const auto pair_with = [&](double turns) {
        return rope.dimensions * std::log(rope.original_length / (2 * std::numbers::pi * turns)) /
               (2 * std::log(rope.base));
    };
    double fast = pair_with(rope.yarn->fast_turns), slow = pair_with(rope.yarn->slow_turns);
    if (rope.yarn->whole_pairs) fast = std::floor(fast), slow = std::ceil(slow);
    fast = std::max(fast, 0.0);
    slow = std::min(slow, rope.dimensions - 1.0);
    return rope.yarn->mix * (1 - std::clamp((pair - fast) / std::max(slow - fast, 0.001), 0.0, 1.0));
}

} // namespace

Rope Rope::of_grid(int dimensions, float base) {
    if (dimensions % 4 != 0) fail(Status::bad_format, "RoPE cannot pair ", dimensions, " dimensions on two axes");
    Rope rope{.dimensions = dimensions, .base = base, .divided = false, .n_spectra = 2};
    for (int pair = 0; pair < dimensions / 2; ++pair) rope.axes.push_back(pair >= dimensions / 4);
    return rope;
}

Rope Rope::from_keys(const ArchitectureKeys& keys, int key_size, int n_ctx_train) {
    Rope rope{
        .dimensions = keys.count("rope.dimension_count", 0, key_size, key_size),
        .base = keys.positive("rope.freq_base", 10000),
        .original_length =
            keys.count("rope.scaling.original_context_length", 1, Hyperparameters::max_length, n_ctx_train),
        .magnitude = keys.positive("rope.scaling.attn_factor", 1),
    };
    const std::string kind = keys.text("rope.scaling.type", "linear");
    if (kind == "none" || kind == "longrope") return rope;
    if (kind != "linear" && kind != "yarn")
        fail(Status::unsupported, "the RoPE scaling ", quote(kind), " is not supported");
    rope.scale = 1 / keys.positive("rope.scaling.factor", keys.positive("rope.scale_linear", 1));
    if (kind == "yarn") {
        rope.yarn = Yarn{
            .fast_turns = keys.positive("rope.scaling.yarn_beta_fast", 32),
            .slow_turns = keys.positive("rope.scaling.yarn_beta_slow", 1),
            .whole_pairs = keys.flag("rope.scaling.yarn_truncate", true),
            .amplifies = keys.positive("rope.scaling.yarn_log_multiplier", 0) == 0,
        };
    }
    return rope;
}

int Rope::checked_dimensions(int dimensions) {
    if (dimensions % 2 != 0) fail(Status::bad_format, "RoPE cannot pair ", dimensions, " dimensions");
    return dimensions;
}

void Rope::read_sections(const ArchitectureKeys& keys, bool interleaved) {
    const std::vector<int> sections = keys.counts("rope.dimension_sections", 4, 0, Hyperparameters::max_head_size, 0);
    const int total = std::accumulate(sections.begin(), sections.begin() + 4, 0);
    axes.clear();
    for (int pair = 0; total > 0 && pair < dimensions / 2; ++pair) {
        int axis = 0, place = pair % total;
        if (interleaved) {
            axis = place < 3 * sections[place % 3] ? place % 3 : 0;
        } else {
            while (place >= sections[axis]) place -= sections[axis++];
        }
        axes.push_back(static_cast<uint8_t>(axis));
    }
}

std::vector<float> Rope::frequencies(std::span<const float> divisors) const {
    std::vector<float> result;
    for (int pair = 0; pair < dimensions / 2; ++pair) {
        const float exponent = static_cast<float>(2 * pair * n_spectra % dimensions) / static_cast<float>(dimensions);
        const auto kept = static_cast<float>(yarn ? kept_share(*this, pair) : 0);
        const float frequency = (kept + (1 - kept) * scale) / std::pow(base, exponent);
        result.push_back(divisors.empty() ? frequency : frequency / divisors[pair]);
    }
    return result;
}

float Rope::total_magnitude() const {
    const bool grows = yarn && yarn->amplifies && yarn->mix != 0 && scale < 1;
    return grows ? magnitude * (1 - 0.1f * std::log(scale)) : magnitude;
}

} // namespace llama
