// Decides what a quantized file will hold, from headers alone.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gguf/file.h"
#include "model/quantize/mixes.h"

namespace llama {

// By tensor: for each expert in turn, the mean square of the input that meets each column.
using ImportanceMatrix = std::map<std::string, std::span<const float>>;

struct TypeOverride {
    std::string pattern; // a glob that may match anywhere in a name, unless ^ or $ ties it to an end
    Type type;
};

struct QuantizeOptions {
    const Mix* mix = nullptr; // null copies every tensor
    bool pure = false;
    bool allow_requantize = false;
    bool quantize_output = true;
    std::optional<Type> output_type;
    std::optional<Type> embedding_type;
    std::vector<TypeOverride> overrides; // the first that matches wins
    ImportanceMatrix importance;
    std::vector<gguf::Entry> metadata; // to add or replace
};

struct QuantizePlan {
    struct Step {
        const gguf::TensorInfo* input;
        QuantRole role;
        Type wanted; // before any fallback
        Type type;
        std::span<const float> importance; // may be empty
    };

    // Both arguments must outlive the plan.
    QuantizePlan(const gguf::File& model, const QuantizeOptions& options);

    // Why the result would be useless for want of importance, if it would. Its size can be asked regardless.
    std::optional<std::string> objection() const;
    void warn_of_compromises() const;

    gguf::File header;       // of the output, as one file
    std::vector<Step> steps; // one for each tensor
    bool calibrated;
    bool no_output_to_leave = false; // though that was asked for
};

} // namespace llama
