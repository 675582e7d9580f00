#include "gguf/metadata.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "gguf/format.h"

namespace llama::gguf {
namespace {

enum class Kind { integer, real, flag, text };

Kind kind_of(ValueType type) {
    switch (type) {
    case ValueType::f32:
    case ValueType::f64: return Kind::real;
    case ValueType::boolean: return Kind::flag;
    case ValueType::string: return Kind::text;
    default: return Kind::integer;
    }
}

std::string describe(Kind kind, bool is_array) {
    constexpr const char* one[] = {"an integer", "a float", "a boolean", "a string"};
    constexpr const char* many[] = {"integers", "floats", "booleans", "strings"};
    const auto index = static_cast<size_t>(kind);
    return is_array ? concat("an array of ", many[index]) : one[index];
}

// Passes on an entry, which may be null, if it is of the kind wanted.
const Entry* expect(const Entry* entry, Kind wanted, bool is_array) {
    if (!entry) return nullptr;
    const Kind kind = kind_of(entry->type);
    const bool fits = kind == wanted || (kind == Kind::integer && wanted == Kind::real);
    if (!fits || entry->is_array != is_array) {
        fail(Status::bad_format, "the key ", quote(entry->key), " holds ", describe(kind, entry->is_array), ", not ",
             describe(wanted, is_array));
    }
    return entry;
}

// Calls `use` with an entry's i-th number, in the type that it is stored in.
template <class Use>
auto with_number(const Entry& entry, size_t i, Use use) {
    const auto load = [&](auto number) {
        std::memcpy(&number, entry.numbers.data() + i * sizeof number, sizeof number);
        return use(number);
    };
    switch (entry.type) {
    case ValueType::i8: return load(int8_t{});
    case ValueType::u16: return load(uint16_t{});
    case ValueType::i16: return load(int16_t{});
    case ValueType::u32: return load(uint32_t{});
    case ValueType::i32: return load(int32_t{});
    case ValueType::u64: return load(uint64_t{});
    case ValueType::i64: return load(int64_t{});
    case ValueType::f32: return load(float{});
    case ValueType::f64: return load(double{});
    default: return load(uint8_t{});
    }
}

template <class Result>
Result number_at(const Entry& entry, size_t i) {
    return with_number(entry, i, [&]<class Stored>(Stored number) {
        if constexpr (std::is_integral_v<Result> && std::is_integral_v<Stored>) {
            if (!std::in_range<Result>(number)) {
                fail(Status::bad_format, "the key ", quote(entry.key), " holds ", number, ", which is too large");
            }
        }
        return static_cast<Result>(number);
    });
}

template <class Result>
std::optional<std::vector<Result>> all_numbers(const Entry* entry) {
    if (!entry) return std::nullopt;
    std::vector<Result> numbers(entry->count());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = number_at<Result>(*entry, i);
    return numbers;
}

void check_entry(const Entry& entry) {
    check_name(entry.key, "key");
    const auto refuse = [&](const auto&... cause) {
        fail(Status::invalid_argument, "the key ", quote(entry.key), cause...);
    };
    if (entry.type != ValueType::string && size_of(entry.type) == 0) {
        refuse(" has the unknown value type ", static_cast<uint32_t>(entry.type));
    }
    if (!entry.is_array && entry.count() != 1) refuse(" is not an array, but has ", entry.count(), " values");
    const auto is_flag = [](std::byte value) { return value <= std::byte{1}; };
    if (entry.type == ValueType::boolean && !std::ranges::all_of(entry.numbers, is_flag)) {
        refuse(" holds a boolean that is neither 0 nor 1");
    }
}

} // namespace

size_t size_of(ValueType type) {
    constexpr size_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    const auto id = static_cast<size_t>(type);
    return id < std::size(sizes) ? sizes[id] : 0;
}

size_t Entry::count() const { return size_of(type) == 0 ? strings.size() : numbers.size() / size_of(type); }

std::string Entry::to_text() const {
    if (is_array) return concat("[", count(), " values]");
    if (type == ValueType::string) return strings.front();
    if (type == ValueType::boolean) return numbers.front() == std::byte{0} ? "false" : "true";
    return with_number(*this, 0, [](auto number) {
        char digits[32];
        return std::string(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
    });
}

Metadata::Metadata(const Metadata& other) {
    for (const Entry& entry : other.entries_) set(entry);
}

const Entry* Metadata::find(std::string_view key) const {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : &entries_[found->second];
}

void Metadata::set(Entry entry) {
    check_entry(entry);
    // Moving a vector leaves its elements where they are, so these outlast the moves below.
    std::vector<StringView> views;
    views.reserve(entry.strings.size());
    for (const std::string& text : entry.strings) views.push_back({text.data(), text.size()});

    if (const auto found = index_.find(entry.key); found != index_.end()) {
        entries_[found->second] = std::move(entry);
        views_[found->second] = std::move(views);
        return;
    }
    const size_t index = entries_.size();
    if (index == limits::entries) fail(Status::invalid_argument, "the limit is ", limits::entries, " keys");
    try {
        entries_.push_back(std::move(entry));
        views_.push_back(std::move(views));
        index_.emplace(entries_.back().key, index);
    } catch (...) {
        entries_.resize(index);
        views_.resize(index);
        throw;
    }
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
    const Entry* entry = expect(find(key), Kind::integer, false);
    return entry ? std::optional(number_at<int64_t>(*entry, 0)) : std::nullopt;
}

std::optional<double> Metadata::real(std::string_view key) const {
    const Entry* entry = expect(find(key), Kind::real, false);
    return entry ? std::optional(number_at<double>(*entry, 0)) : std::nullopt;
}

std::optional<bool> Metadata::flag(std::string_view key) const {
    const Entry* entry = expect(find(key), Kind::flag, false);
    return entry ? std::optional(entry->numbers.front() != std::byte{0}) : std::nullopt;
}

const std::string* Metadata::text(std::string_view key) const {
    const Entry* entry = expect(find(key), Kind::text, false);
    return entry ? &entry->strings.front() : nullptr;
}

std::optional<std::vector<int64_t>> Metadata::integers(std::string_view key) const {
    return all_numbers<int64_t>(expect(find(key), Kind::integer, true));
}

std::optional<std::vector<float>> Metadata::reals(std::string_view key) const {
    return all_numbers<float>(expect(find(key), Kind::real, true));
}

const std::vector<std::string>* Metadata::texts(std::string_view key) const {
    const Entry* entry = expect(find(key), Kind::text, true);
    return entry ? &entry->strings : nullptr;
}

} // namespace llama::gguf
