#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace llama::gguf {

// The values are GGUF's own.
enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

// The bytes that one number takes. 0 for `string`, `array` and unknown ids.
size_t size_of(ValueType type);

constexpr ValueType type_of(bool) { return ValueType::boolean; }
constexpr ValueType type_of(uint16_t) { return ValueType::u16; }
constexpr ValueType type_of(uint32_t) { return ValueType::u32; }
constexpr ValueType type_of(int32_t) { return ValueType::i32; }
constexpr ValueType type_of(int64_t) { return ValueType::i64; }
constexpr ValueType type_of(float) { return ValueType::f32; }

// One key and its value: a scalar, or an array of scalars.
struct Entry {
    std::string key;
    ValueType type = ValueType::u8; // of the elements, so never `array`
    bool is_array = false;
    std::vector<std::byte> numbers;   // packed, unless the type is `string`
    std::vector<std::string> strings; // if it is

    template <class Number>
    static Entry number(std::string key, Number value) {
        const auto bytes = std::as_bytes(std::span(&value, 1));
        return {std::move(key), type_of(value), false, {bytes.begin(), bytes.end()}, {}};
    }

    size_t count() const;
    std::string to_text() const; // of a scalar
};

// Laid out as llama_string.
struct StringView {
    const char* data;
    size_t size;
};

// A file's key-value pairs, in order. A getter returns nothing for an absent key, and throws Status::bad_format,
// naming the key, for a value of the wrong kind.
class Metadata {
public:
    Metadata() = default;
    Metadata(const Metadata& other);
    Metadata(Metadata&&) = default;
    Metadata& operator=(const Metadata& other) { return *this = Metadata(other); }
    Metadata& operator=(Metadata&&) = default;

    std::span<const Entry> entries() const { return entries_; }
    const Entry* find(std::string_view key) const;
    void set(Entry entry); // replaces any entry with its key

    std::optional<int64_t> integer(std::string_view key) const; // of any width
    std::optional<double> real(std::string_view key) const;     // a float or an integer
    std::optional<bool> flag(std::string_view key) const;
    const std::string* text(std::string_view key) const;

    std::optional<std::vector<int64_t>> integers(std::string_view key) const;
    std::optional<std::vector<float>> reals(std::string_view key) const;
    const std::vector<std::string>* texts(std::string_view key) const;

    // The strings of entries()[index], for callers in C.
    std::span<const StringView> string_views(size_t index) const { return views_[index]; }

private:
    std::vector<Entry> entries_;
    std::vector<std::vector<StringView>> views_;
    std::map<std::string, size_t, std::less<>> index_; // a tree: crafted keys could flood a hash table
};

} // namespace llama::gguf
