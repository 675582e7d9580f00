// Encodes formats whose groups each have a scale of their own.
#pragma once

#include "quant/encode/exact.h"

namespace llama::encode {

template <class Format>
void encode_flat(const float* values, const float* importance, std::byte* out, size_t count) {
    constexpr size_t size = Format::group_size, groups_in_block = choices_in_block<Format>;
    static_assert(n_lanes % groups_in_block == 0);
    const Effort effort = importance ? Format::effort : Format::plain_effort;

    for (size_t first = 0; first < count; first += n_lanes * size) {
        const size_t n_groups = std::min<size_t>(n_lanes, (count - first) / size);
        size_t at[n_lanes];
        for (size_t lane = 0; lane < n_lanes; ++lane) at[lane] = first + std::min(lane, n_groups - 1) * size;

        Groups<size> groups;
        gather<Format::has_offset>(groups, values, importance, at);
        const typename Format::Finder search{groups};
        Fit fit = search.template best_stored_fit<typename Format::Scale>(effort);

        for (size_t lane = 0; lane < n_groups; ++lane) {
            if (!may_be_exact<Format>(values + at[lane], groups.highest[lane] - groups.lowest[lane])) continue;
            if (const auto exact = ExactSearch<Format>::run(values + at[lane])) {
                fit.scale[lane] = exact->block.scale;
                fit.offset[lane] = exact->block.offset;
            }
        }

        typename Format::Choice choices[n_lanes];
        for (int lane = 0; lane < n_lanes; ++lane) {
            choices[lane].scale = fit.scale[lane];
            choices[lane].offset = fit.offset[lane];
        }
        search.write_codes(fit, {choices[0].codes, choices[1].codes, choices[2].codes, choices[3].codes});

        for (size_t lane = 0; lane < n_groups; lane += groups_in_block) {
            write_block<Format>(choices + lane, out);
            out += sizeof(typename Format::Block);
        }
    }
}

} // namespace llama::encode
