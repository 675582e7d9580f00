#include "quant/feedback/encode_rows.h"

#include <algorithm>
#include <cmath>

#include "quant/encode/encoder.h"

namespace llama::feedback {
namespace {

// Every type holds this, with room for what feedback adds.
constexpr float largest_usual_weight = 1000;

bool has_unusual_weight(std::span<const float> values) {
    int all_usual = 1;
    for (const float value : values) all_usual &= std::fabs(value) <= largest_usual_weight;
    return !all_usual;
}

// As weights that were trained on the type's grid are. Others fail at their first block.
bool is_stored_exactly(const TypeInfo& type, std::span<const float> values) {
    std::vector<std::byte> block(type.block_bytes);
    std::vector<float> decoded(type.block_size);
    for (size_t first = 0; first < values.size(); first += decoded.size()) {
        encoder_for(type.type)(&values[first], nullptr, block.data(), decoded.size());
        type.decode(block.data(), decoded.data(), decoded.size());
        if (!std::ranges::equal(decoded, values.subspan(first, decoded.size()))) return false;
    }
    return true;
}

class RowEncoder {
public:
    RowEncoder(const TypeInfo& type, const Feedback& feedback, std::span<const float> values)
        : type_(type), block_size_(static_cast<int>(type.block_size)), kind_(rounder_for(type.type)),
          rounder_(kind_.make()), feedback_(feedback), n_rows_(static_cast<int>(values.size() / feedback.size())),
          positions_(feedback.size()) {
        for (int p = 0; p < feedback.size(); ++p) {
            const float* const column = &values[feedback.column_at(p)];
            for (int row = 0; row < n_rows_; ++row) positions_[p][row] = column[row * feedback.size()];
        }
    }

    void encode(std::byte* out, size_t stride) {
        for (int end = feedback_.size(); end > 0; end -= block_size_) {
            const int first_column = encode_block(end - block_size_, end);
            for (int row = 0; row < n_rows_; ++row) {
                rounder_->pack(row, out + row * stride + type_.bytes_of(first_column));
            }
        }
    }

private:
    // Returns its first column.
    int encode_block(int begin, int end) {
        const int first_column = feedback_.column_at(begin) / block_size_ * block_size_;
        block_.importance = &feedback_.importance()[first_column];
        for (int p = begin; p < end; ++p) block_.columns[column_in_block(p)] = &positions_[p];
        for (int top = begin; top < end; top += strip_width) take_in_errors(top, end, feedback_.size());

        rounder_->begin_block(block_);
        for (int top = end - strip_width; top >= begin; top -= strip_width) {
            take_in_errors(top, top + strip_width, end);
            round_strip(top);
        }
        return first_column;
    }

    void round_strip(int top) {
        for (int i = strip_width - 1; i >= 0; --i) {
            const int column = column_in_block(top + i);
            if ((i + 1) % kind_.group_size == 0) rounder_->begin_group(block_, column - column % kind_.group_size);
            StripRow errors = rounder_->round(block_, column);
            errors.add(-1, positions_[top + i]);
            positions_[top + i] = errors;
            const StripRow& shares = feedback_.shares()[top / strip_width][top + i];
            for (int j = 0; j < i; ++j) positions_[top + j].add(shares[j], errors);
        }
    }

    // Moves the 32 positions from `top` by the errors of those from `begin` to `end`.
    void take_in_errors(int top, int begin, int end) {
        add_products(feedback_.shares()[top / strip_width] + begin, positions_.data() + begin, end - begin,
                     &positions_[top]);
    }

    int column_in_block(int position) const { return feedback_.column_at(position) % block_size_; }

    const TypeInfo& type_;
    const int block_size_;
    const RounderKind kind_;
    const std::unique_ptr<Rounder> rounder_;
    const Feedback& feedback_;
    const int n_rows_;
    std::vector<StripRow> positions_; // each row's value there, and once that is rounded, its error
    MovingBlock block_{};
};

} // namespace

void encode_rows(Type type, const Feedback& feedback, std::span<const float> values, std::byte* out, size_t stride) {
    if (!has_unusual_weight(values) && !is_stored_exactly(info(type), values)) {
        return RowEncoder(info(type), feedback, values).encode(out, stride);
    }
    for (size_t first = 0; first < values.size(); first += feedback.size(), out += stride) {
        encoder_for(type)(&values[first], nullptr, out, feedback.size());
    }
}

} // namespace llama::feedback
