#include "model/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>

#include "base/error.h"
#include "model/architecture.h"

namespace llama {
namespace {

using gguf::Entry, gguf::ValueType;

bool is_number(const Entry& entry) { return entry.type == ValueType::i64 || entry.type == ValueType::f64; }

Entry texts_entry(std::string key, std::vector<std::string> texts, bool is_array) {
    return {std::move(key), ValueType::string, is_array, {}, std::move(texts)};
}

template <class Number>
Entry list_entry(std::string key, ValueType type, const std::vector<Number>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return {std::move(key), type, true, {bytes.begin(), bytes.end()}, {}};
}

std::optional<Activation> activation_named(std::string_view name) {
    if (name == "silu" || name == "swish") return Activation::silu;
    if (name == "gelu") return Activation::gelu;
    if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
    if (name == "relu") return Activation::relu;
    return std::nullopt;
}

} // namespace

const Entry* Checkpoint::find(std::string_view name) const {
    const Entry* entry = settings_.find(name);
    return entry && entry->count() > 0 ? entry : nullptr;
}

bool Checkpoint::has(std::string_view name) const { return find(name); }

bool Checkpoint::is_list(std::string_view name) const { return has(name) && find(name)->is_array; }

bool Checkpoint::says(std::string_view name, std::string_view text) const {
    return has(name) && !is_list(name) && find(name)->type == ValueType::string && find(name)->strings.front() == text;
}

void Checkpoint::reject(std::string_view name, const std::string& wanted) const {
    const Entry* entry = find(name);
    const std::string found = !settings_.find(name) ? "missing"
                              : !entry              ? "null"
                              : entry->is_array     ? "a list"
                                                    : quote(entry->to_text());
    fail(Status::bad_format, name, " is ", found, ", but must be ", wanted);
}

void Checkpoint::refuse(const std::string& feature) const {
    fail(Status::unsupported, "it has ", feature, ", which is not supported");
}

int Checkpoint::count(std::string_view name, int lowest, int highest) const {
    if (const Entry* entry = find(name); entry && !entry->is_array && is_number(*entry)) {
        const double value = *settings_.real(name);
        if (value >= lowest && value <= highest && value == std::floor(value)) return static_cast<int>(value);
    }
    reject(name, concat("an integer from ", lowest, " to ", highest));
}

float Checkpoint::real(std::string_view name) const {
    if (const Entry* entry = find(name); entry && !entry->is_array && is_number(*entry)) {
        const double value = *settings_.real(name);
        using Limits = std::numeric_limits<float>;
        if (value >= Limits::min() && value <= Limits::max()) return static_cast<float>(value);
    }
    reject(name, "a positive number");
}

float Checkpoint::real(std::string_view name, float fallback) const {
    const Entry* entry = find(name);
    const bool is_zero = entry && !entry->is_array && is_number(*entry) && *settings_.real(name) == 0;
    return !entry || is_zero ? fallback : real(name);
}

bool Checkpoint::flag(std::string_view name, bool fallback) const {
    const Entry* entry = find(name);
    if (!entry) return fallback;
    if (entry->type == ValueType::boolean && !entry->is_array) return *settings_.flag(name);
    if (entry->type != ValueType::i64) reject(name, "true or false");
    return count(name, 0, 1) == 1;
}

std::string Checkpoint::text(std::string_view name) const {
    const Entry* entry = find(name);
    if (!entry || entry->is_array || entry->type != ValueType::string) reject(name, "a string");
    return entry->strings.front();
}

std::vector<int> Checkpoint::counts(std::string_view name) const {
    const Entry* entry = settings_.find(name);
    if (entry && entry->count() == 0) return {};
    if (entry && entry->is_array && entry->type == ValueType::i64) {
        const std::vector<int64_t> values = *settings_.integers(name);
        if (std::ranges::all_of(values, [](int64_t value) { return value >= 0 && value <= 0x7fffffff; })) {
            return {values.begin(), values.end()};
        }
    }
    reject(name, "a list of counts");
}

std::vector<float> Checkpoint::reals(std::string_view name) const {
    const Entry* entry = find(name);
    if (!entry || !entry->is_array || !is_number(*entry)) reject(name, "a list of numbers");
    if (entry->type == ValueType::f64) return *settings_.reals(name);
    const std::vector<int64_t> values = *settings_.integers(name);
    return {values.begin(), values.end()};
}

std::vector<std::string> Checkpoint::texts(std::string_view name) const {
    const Entry* entry = find(name);
    if (!entry || !entry->is_array || entry->type != ValueType::string) reject(name, "a list of strings");
    return entry->strings;
}

std::vector<bool> Checkpoint::layers_of_type(std::string_view type) const {
    std::vector<bool> matches;
    for (const std::string& stated : texts("layer_types")) matches.push_back(stated == type);
    if (std::ssize(matches) != count("num_hidden_layers")) reject("layer_types", "as long as there are layers");
    return matches;
}

std::vector<bool> Checkpoint::sliding_layers(const std::function<bool(int)>& usually) const {
    if (has("layer_types")) {
        for (const std::string& type : texts("layer_types")) {
            if (type != "sliding_attention" && type != "full_attention") refuse(concat("the layer type ", quote(type)));
        }
        return layers_of_type("sliding_attention");
    }
    std::vector<bool> sliding;
    for (int i = 0; i < count("num_hidden_layers", 1, Hyperparameters::max_layers); ++i) sliding.push_back(usually(i));
    return sliding;
}

void Checkpoint::assume(std::initializer_list<std::pair<std::string_view, double>> defaults) {
    for (const auto& [name, value] : defaults) {
        if (settings_.find(name)) continue;
        Entry entry = list_entry(std::string(name), ValueType::f64, std::vector{value});
        entry.is_array = false;
        settings_.set(std::move(entry));
    }
}

void Checkpoint::assume(std::string_view name, std::string_view text) {
    if (!settings_.find(name)) settings_.set(texts_entry(std::string(name), {std::string(text)}, false));
}

void Checkpoint::assume_flag(std::string_view name, bool value) {
    if (!find(name)) settings_.set(Entry::number(std::string(name), value));
}

void Checkpoint::alias(std::string_view name, std::string_view other) {
    if (find(name) || !find(other)) return;
    Entry entry = *find(other);
    entry.key = name;
    settings_.set(std::move(entry));
}

void Checkpoint::require_activation(Activation activation, std::string_view name) const {
    if (has(name) && activation_named(text(name)) != activation) refuse(concat("the activation ", quote(text(name))));
}

void Checkpoint::write(std::string_view key, int value) {
    metadata_.set(Entry::number(concat(architecture, ".", key), static_cast<uint32_t>(value)));
}

void Checkpoint::write(std::string_view key, float value) {
    metadata_.set(Entry::number(concat(architecture, ".", key), value));
}

void Checkpoint::write(std::string_view key, bool value) {
    metadata_.set(Entry::number(concat(architecture, ".", key), value));
}

void Checkpoint::write(std::string_view key, const char* value) {
    metadata_.set(texts_entry(concat(architecture, ".", key), {value}, false));
}

void Checkpoint::write(std::string_view key, const std::vector<int>& values) {
    metadata_.set(list_entry(concat(architecture, ".", key), ValueType::i32, values));
}

void Checkpoint::write(std::string_view key, const std::vector<float>& values) {
    metadata_.set(list_entry(concat(architecture, ".", key), ValueType::f32, values));
}

void Checkpoint::write(std::string_view key, const std::vector<bool>& values) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    metadata_.set(list_entry(concat(architecture, ".", key), ValueType::boolean, bytes));
}

void Checkpoint::write(std::string_view key, const std::vector<uint64_t>& values) {
    metadata_.set(list_entry(concat(architecture, ".", key), ValueType::u64, values));
}

void Checkpoint::then(std::initializer_list<Role> roles, std::string_view step) {
    for (const Role& role : roles) changes_[role.name].steps += concat("; ", step);
}

void Checkpoint::constant(const Role& role, std::span<const float> values) {
    std::string recipe = "; values";
    for (const float value : values) {
        char digits[32];
        recipe += concat(" ", std::string_view(digits, std::to_chars(digits, std::end(digits), value).ptr));
    }
    source(role, recipe);
}

void Checkpoint::expect_biases(std::initializer_list<Role> roles, bool expected) {
    for (const Role& role : roles) changes_[role.name].has_bias = expected;
}

void Checkpoint::rename(std::string prefix, std::string replacement) {
    renames_.push_back(std::move(prefix));
    renames_.push_back(std::move(replacement));
}

gguf::Metadata Checkpoint::convert() {
    const Architecture& family = architecture_for_checkpoint(text("model_type"));
    return convert_as(family.name, [&] {
        family.convert(*this);
        write_pooling_and_labels();
    });
}

gguf::Metadata Checkpoint::convert_as(std::string_view name, const std::function<void()>& describe) {
    architecture = name;
    metadata_.set(texts_entry("general.architecture", {architecture}, false)); // so that it comes first
    describe();
    metadata_.set(texts_entry("general.architecture", {architecture}, false));
    metadata_.set(Entry::number("checkpoint.tied", flag("tie_word_embeddings")));
    metadata_.set(texts_entry("checkpoint.renames", renames_, true));
    metadata_.set(texts_entry("checkpoint.ignored", ignored_, true));
    return metadata_;
}

std::optional<std::string> Checkpoint::recipes_of(TensorSpec& spec) const {
    const auto found = changes_.find(spec.role.name);
    const Changes changes = found != changes_.end() ? found->second : Changes{};
    const std::string recipes = in_layer(changes.recipes.value_or(std::string(spec.role.recipes)), spec.layer);
    if (spec.part == TensorSpec::Part::bias && changes.has_bias) {
        if (!*changes.has_bias) return std::nullopt;
        spec.optional = false;
    }
    if (recipes.empty()) return std::nullopt;

    const std::string steps = changes.steps + (spec.steps.empty() ? "" : "; " + spec.steps);
    std::string result;
    for (const auto recipe : std::views::split(recipes, std::string_view(" | "))) {
        result += concat(result.empty() ? "" : " | ", std::string_view(recipe.begin(), recipe.end()), steps);
    }
    return result;
}

} // namespace llama
