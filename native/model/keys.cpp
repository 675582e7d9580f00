#include "model/keys.h"

#include <limits>

#include "base/error.h"

namespace llama {
namespace {

[[noreturn]] void fail_missing(const std::string& key) {
    fail(Status::bad_format, "the metadata key '", key, "' is missing");
}

int in_range(const std::string& name, int64_t value, int lowest, int highest) {
    if (value < lowest || value > highest) {
        fail(Status::bad_format, "'", name, "' is ", value, ", but must be ", lowest, " to ", highest);
    }
    return static_cast<int>(value);
}

} // namespace

ArchitectureKeys::ArchitectureKeys(const gguf::Metadata& all) : metadata(all) {
    const std::string* name = metadata.text("general.architecture");
    if (!name) fail_missing("general.architecture");
    architecture_ = *name;
}

std::string ArchitectureKeys::full_name(std::string_view key) const { return concat(architecture_, ".", key); }

int ArchitectureKeys::count(std::string_view key, int lowest, int highest, std::optional<int> fallback) const {
    const std::string name = full_name(key);
    std::optional<int64_t> value = metadata.integer(name);
    if (!value) value = fallback;
    if (!value) fail_missing(name);
    return in_range(name, *value, lowest, highest);
}

const gguf::Entry* ArchitectureKeys::list(std::string_view key, int n) const {
    const gguf::Entry* entry = metadata.find(full_name(key));
    if (!entry || !entry->is_array) return nullptr;
    if (entry->count() < static_cast<size_t>(n)) {
        fail(Status::bad_format, "'", entry->key, "' has ", entry->count(), " values, but must have ", n);
    }
    return entry;
}

std::vector<int> ArchitectureKeys::counts(std::string_view key, int n, int lowest, int highest,
                                          std::optional<int> fallback) const {
    const gguf::Entry* entry = list(key, n);
    if (!entry) return std::vector<int>(n, count(key, lowest, highest, fallback));
    std::vector<int> result;
    for (const auto values = metadata.integers(entry->key); const int64_t value : *values) {
        result.push_back(in_range(entry->key, value, lowest, highest));
    }
    return result;
}

std::vector<bool> ArchitectureKeys::flags(std::string_view key, int n) const {
    const gguf::Entry* entry = list(key, n);
    if (!entry) return {};
    if (entry->type != gguf::ValueType::boolean) {
        const std::vector<int> values = counts(key, n, 0, 1);
        return {values.begin(), values.end()};
    }
    std::vector<bool> result;
    for (const std::byte value : entry->numbers) result.push_back(value != std::byte{});
    return result;
}

float ArchitectureKeys::positive(std::string_view key, std::optional<float> fallback) const {
    const std::string name = full_name(key);
    const std::optional<double> value = metadata.real(name);
    if (fallback && value.value_or(0) == 0) return *fallback;
    if (!value) fail_missing(name);
    if (!(*value >= std::numeric_limits<float>::min() && *value <= std::numeric_limits<float>::max())) {
        fail(Status::bad_format, "'", name, "' is ", *value, ", but must be a positive number");
    }
    return static_cast<float>(*value);
}

bool ArchitectureKeys::flag(std::string_view key, bool fallback) const {
    return metadata.flag(full_name(key)).value_or(fallback);
}

std::string ArchitectureKeys::text(std::string_view key, std::string_view fallback) const {
    const std::string* value = metadata.text(full_name(key));
    return value ? *value : std::string(fallback);
}

} // namespace llama
