// Error feedback, as in GPTQ (Frantar et al.) and QuIP's LDLQ (Chee et al.).
//
// A row's errors e cost e'He, where H is the mean outer product of the inputs. Inputs are correlated, so the weights
// that are not yet rounded can make up for much of the error in one that is. With H = LDL', rounding the weight at
// position i by r adds r * inverse(L)[i][j] to each at a lower position j, and costs only D[i] * r^2.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "quant/feedback/strips.h"
#include "quant/feedback/workers.h"

namespace llama::feedback {

// A vector that a matrix was multiplied by.
struct Input {
    const uint16_t* values; // bfloats
    float scale;            // what they count for
};

// The columns that must be rounded one after another, because they share a scale.
struct Grouping {
    int block = strip_width;
    int group = strip_width;
};

// How errors are passed on within a stretch of a matrix's columns.
class Feedback {
public:
    struct Options {
        int first_column;
        int n_columns; // whole blocks
        Grouping grouping;
        float plain_share; // how much the errors' plain size counts as well, against a typical column's importance
    };

    // Needs at least one input.
    Feedback(std::span<const Input> inputs, const Options& options, Workers& workers);

    int size() const { return static_cast<int>(columns_.size()); }
    // The highest position is rounded first. Columns count from the stretch's start.
    int column_at(int position) const { return columns_[position]; }
    // By column: what a squared rounding error costs, after the others have made up for it.
    std::span<const float> importance() const { return importance_; }
    // Below the diagonal, inverse(L).
    const Strips& shares() const { return matrix_; }

private:
    void choose_order(std::span<const float> energies, Grouping grouping);
    void add_outer_products(std::span<const Input> inputs, int first_column, Workers& workers);
    void factor(std::span<const float> damping, Workers& workers);

    std::vector<int> columns_;
    std::vector<float> importance_;
    Strips matrix_;
};

} // namespace llama::feedback
