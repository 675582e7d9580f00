#include "quant/encode/codebook.h"

#include <cstring>
#include <optional>

#include "quant/blocks.h"
#include "quant/codebooks.h"
#include "quant/encode/codebook_block.h"

namespace llama::codebook {
namespace {

// Sets field number `field` in a zeroed array of `bits`-wide fields.
template <int bits>
void put(uint8_t* fields, int field, unsigned value) {
    fields[field * bits / 8] |= static_cast<uint8_t>(value << field * bits % 8);
}

// The eighth follows from the others.
unsigned seven_signs(const Octet& octet) { return octet.negative & 0x7f; }

template <class Format>
void put_signs_and_level(uint8_t (&bytes)[4], const BlockFit<Format>& fit, int g) {
    uint32_t word = uint32_t{fit.levels[g]} << 28;
    for (int o = 0; o < 4; ++o) word |= seven_signs(fit.octets[4 * g + o]) << 7 * o;
    std::memcpy(bytes, &word, sizeof word);
}

// A format's `leading_code` is the code that a group's larger values tend to get, and seeds the search for its scale.
struct Iq1 {
    static constexpr int n_levels = 8;
    static constexpr float leading_code = 1.25f, unit = 1;
    static constexpr const codebooks::Codebook& book = codebooks::iq1;
};

struct Iq2 {
    static constexpr int n_levels = 16;
    static constexpr float leading_code = 37, unit = 0.125f;
};

struct Iq1S : Iq1 {
    static constexpr int group_size = 32;
    static constexpr Freedom freedom = Freedom::group_shift;

    static blocks::IQ1_S pack(const BlockFit<Iq1S>& fit) {
        blocks::IQ1_S block{fit.scale, {}, {}};
        for (int g = 0; g < 8; ++g) block.groups[g] = fit.levels[g] << 12 | fit.octets[4 * g].negative << 15;
        for (int o = 0; o < 32; ++o) {
            block.entries[o] = fit.octets[o].entries[0] & 0xff;
            block.groups[o / 4] |= fit.octets[o].entries[0] >> 8 << 3 * (o % 4);
        }
        return block;
    }
};

struct Iq1M : Iq1 {
    static constexpr int group_size = 16;
    static constexpr Freedom freedom = Freedom::octet_shift;

    static blocks::IQ1_M pack(const BlockFit<Iq1M>& fit) {
        blocks::IQ1_M block{};
        for (int o = 0; o < 32; ++o) {
            block.entries[o] = fit.octets[o].entries[0] & 0xff;
            put<4>(block.top_nibbles, o, fit.octets[o].entries[0] >> 8 | fit.octets[o].negative << 3);
        }
        for (int g = 0; g < 16; ++g) block.scales[g / 4] |= fit.levels[g] << 3 * (g % 4);
        for (int i = 0; i < 4; ++i) block.scales[i] |= (fit.scale >> 4 * i & 15) << 12;
        return block;
    }
};

struct Iq2Xxs : Iq2 {
    static constexpr int group_size = 32;
    static constexpr Freedom freedom = Freedom::even_signs;
    static constexpr const codebooks::Codebook& book = codebooks::iq2_xxs;

    static blocks::IQ2_XXS pack(const BlockFit<Iq2Xxs>& fit) {
        blocks::IQ2_XXS block{fit.scale, {}};
        for (int o = 0; o < 32; ++o) block.groups[o / 4].entries[o % 4] = fit.octets[o].entries[0];
        for (int g = 0; g < 8; ++g) put_signs_and_level(block.groups[g].signs_and_scale, fit, g);
        return block;
    }
};

struct Iq2Xs : Iq2 {
    static constexpr int group_size = 16;
    static constexpr Freedom freedom = Freedom::even_signs;
    static constexpr const codebooks::Codebook& book = codebooks::iq2_xs;

    static blocks::IQ2_XS pack(const BlockFit<Iq2Xs>& fit) {
        blocks::IQ2_XS block{fit.scale, {}, {}};
        for (int o = 0; o < 32; ++o) block.codes[o] = fit.octets[o].entries[0] | seven_signs(fit.octets[o]) << 9;
        for (int g = 0; g < 16; ++g) put<4>(block.group_nibbles, g, fit.levels[g]);
        return block;
    }
};

struct Iq2S : Iq2 {
    static constexpr int group_size = 16;
    static constexpr Freedom freedom = Freedom::signs;
    static constexpr const codebooks::Codebook& book = codebooks::iq2_s;

    static blocks::IQ2_S pack(const BlockFit<Iq2S>& fit) {
        blocks::IQ2_S block{fit.scale, {}, {}, {}, {}};
        for (int o = 0; o < 32; ++o) {
            block.entries[o] = fit.octets[o].entries[0] & 0xff;
            put<2>(block.top_bits, o, fit.octets[o].entries[0] >> 8);
            block.signs[o] = fit.octets[o].negative;
        }
        for (int g = 0; g < 16; ++g) put<4>(block.group_nibbles, g, fit.levels[g]);
        return block;
    }
};

struct Iq3Xxs {
    static constexpr int group_size = 32, n_levels = 16;
    static constexpr float leading_code = 45, unit = 0.25f;
    static constexpr Freedom freedom = Freedom::even_signs;
    static constexpr const codebooks::Codebook& book = codebooks::iq3_xxs;

    static blocks::IQ3_XXS pack(const BlockFit<Iq3Xxs>& fit) {
        blocks::IQ3_XXS block{fit.scale, {}, {}};
        for (int e = 0; e < 64; ++e) block.entries[e] = fit.octets[e / 2].entries[e % 2];
        for (int g = 0; g < 8; ++g) put_signs_and_level(block.signs_and_scale[g], fit, g);
        return block;
    }
};

struct Iq3S {
    static constexpr int group_size = 32, n_levels = 16;
    static constexpr float leading_code = 10.7f, unit = 1;
    static constexpr Freedom freedom = Freedom::signs;
    static constexpr const codebooks::Codebook& book = codebooks::iq3_s;

    static blocks::IQ3_S pack(const BlockFit<Iq3S>& fit) {
        blocks::IQ3_S block{fit.scale, {}, {}, {}, {}};
        for (int e = 0; e < 64; ++e) {
            block.entries[e] = fit.octets[e / 2].entries[e % 2] & 0xff;
            put<1>(block.top_bits, e, fit.octets[e / 2].entries[e % 2] >> 8);
        }
        for (int o = 0; o < 32; ++o) block.signs[o] = fit.octets[o].negative;
        for (int g = 0; g < 8; ++g) put<4>(block.group_nibbles, g, fit.levels[g]);
        return block;
    }
};

template <class Format>
const Index<Format::book.width>& index_of() {
    // Never destroyed: other threads may be encoding while the process exits.
    static const auto& index = *new Index<Format::book.width>(Format::book);
    return index;
}

template <class Format>
void encode_blocks(const float* values, const float* importance, std::byte* blocks, size_t count) {
    for (size_t start = 0; start < count; start += block_size) {
        BlockFitter<Format> fitter(index_of<Format>(), values + start, importance ? importance + start : nullptr);
        const auto block = Format::pack(fitter.fit());
        std::memcpy(blocks + start / block_size * sizeof block, &block, sizeof block);
    }
}

// An entry fixes several weights at once, so errors are passed on only from one group to the others.
template <class Format, Type type>
class GroupRounder final : public feedback::Rounder {
public:
    static constexpr int group_size = Format::group_size;

    void begin_block(const feedback::MovingBlock& block) override {
        for (int row = 0; row < n_rows; ++row) {
            float values[block_size];
            block.copy_row(row, 0, block_size, values);
            fits_[row] = fitters_[row].emplace(index_of<Format>(), values, block.importance).begin();
        }
    }

    void begin_group(const feedback::MovingBlock& block, int first_column) override {
        for (int row = 0; row < n_rows; ++row) {
            float values[block_size];
            block.copy_row(row, first_column, group_size, values);
            fitters_[row]->fit_moved_group(first_column / group_size, values, fits_[row]);
            const auto packed = Format::pack(fits_[row]);
            info(type).decode(reinterpret_cast<const std::byte*>(&packed), values, block_size);
            for (int i = 0; i < group_size; ++i) decoded_[i][row] = values[first_column + i];
        }
    }

    feedback::StripRow round(const feedback::MovingBlock&, int column) override {
        return decoded_[column % group_size];
    }

    void pack(int row, std::byte* out) const override {
        const auto block = Format::pack(fits_[row]);
        std::memcpy(out, &block, sizeof block);
    }

private:
    static constexpr int n_rows = feedback::strip_width;

    std::optional<BlockFitter<Format>> fitters_[n_rows];
    BlockFit<Format> fits_[n_rows];
    feedback::StripRow decoded_[group_size];
};

} // namespace
} // namespace llama::codebook

namespace llama {

Encoder codebook_encoder_for(Type type) {
    using namespace codebook;
    switch (type) {
    case Type::iq1_s: return encode_blocks<Iq1S>;
    case Type::iq1_m: return encode_blocks<Iq1M>;
    case Type::iq2_xxs: return encode_blocks<Iq2Xxs>;
    case Type::iq2_xs: return encode_blocks<Iq2Xs>;
    case Type::iq2_s: return encode_blocks<Iq2S>;
    case Type::iq3_xxs: return encode_blocks<Iq3Xxs>;
    case Type::iq3_s: return encode_blocks<Iq3S>;
    default: return nullptr;
    }
}

feedback::RounderKind codebook_rounder_for(Type type) {
    using namespace codebook;
    using enum Type;
    using Kind = feedback::RounderKind;
    switch (type) {
    case iq1_s: return Kind::of<GroupRounder<Iq1S, iq1_s>>();
    case iq1_m: return Kind::of<GroupRounder<Iq1M, iq1_m>>();
    case iq2_xxs: return Kind::of<GroupRounder<Iq2Xxs, iq2_xxs>>();
    case iq2_xs: return Kind::of<GroupRounder<Iq2Xs, iq2_xs>>();
    case iq2_s: return Kind::of<GroupRounder<Iq2S, iq2_s>>();
    case iq3_xxs: return Kind::of<GroupRounder<Iq3Xxs, iq3_xxs>>();
    case iq3_s: return Kind::of<GroupRounder<Iq3S, iq3_s>>();
    default: return {};
    }
}

} // namespace llama
