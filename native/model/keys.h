#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"

namespace llama {

// The metadata under an architecture's name. A key with no fallback is required, and every value is checked.
class ArchitectureKeys {
public:
    explicit ArchitectureKeys(const gguf::Metadata& all);

    const std::string& architecture() const { return architecture_; }
    std::string full_name(std::string_view key) const;
    bool has(std::string_view key) const { return metadata.find(full_name(key)); }

    int count(std::string_view key, int lowest, int highest, std::optional<int> fallback = {}) const;
    // At least `n` counts: a list, or one count that stands for them all.
    std::vector<int> counts(std::string_view key, int n, int lowest, int highest,
                            std::optional<int> fallback = {}) const;
    // Finite and above zero. A stored zero stands for the fallback.
    float positive(std::string_view key, std::optional<float> fallback = {}) const;
    bool flag(std::string_view key, bool fallback) const;
    // At least `n` flags, or none if the key holds no list.
    std::vector<bool> flags(std::string_view key, int n) const;
    std::string text(std::string_view key, std::string_view fallback) const;

    const gguf::Metadata& metadata;

private:
    const gguf::Entry* list(std::string_view key, int n) const;

    std::string architecture_;
};

} // namespace llama
