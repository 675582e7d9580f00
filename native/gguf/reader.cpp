// File::read. No number from the file is used, or allocated for, before it has been checked against the file's size.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "gguf/file.h"
#include "gguf/format.h"
#include "gguf/header.h"
#include "gguf/identify.h"

namespace llama::gguf {
namespace {

// A fault whose message goes on from the file's name. Any other Error gets a joining phrase.
struct Verdict : Error {
    using Error::Error;
};

struct CutShort : Verdict {
    using Verdict::Verdict;
};

template <class... Parts>
[[noreturn]] void reject(Status status, const Parts&... parts) {
    throw Verdict(status, concat(parts...));
}

[[noreturn]] void reject_as_cut(uint64_t size, const char* needer, uint64_t needed) {
    throw CutShort(Status::bad_format, concat("is cut short (truncated): it has ", size, " bytes, but its ", needer,
                                              " ", needed, "; download it again"));
}

class Cursor {
public:
    explicit Cursor(std::span<const std::byte> bytes) : bytes_(bytes) {}

    size_t offset() const { return offset_; }

    std::span<const std::byte> take(size_t size) {
        require(size);
        offset_ += size;
        return bytes_.subspan(offset_ - size, size);
    }

    template <class Number>
    Number number() {
        Number value;
        std::memcpy(&value, take(sizeof value).data(), sizeof value);
        return value;
    }

    // A count of things that take at least `least_size` bytes each.
    size_t count(const char* things, size_t limit, size_t least_size) {
        const auto stated = number<uint64_t>();
        if (stated > limit) {
            fail(Status::bad_format, "at byte ", offset_ - sizeof stated, " it claims ", stated, " ", things,
                 "; the limit is ", limit);
        }
        require(stated * least_size);
        return stated;
    }

    std::string_view text(const char* things, size_t limit) {
        const auto bytes = take(count(things, limit, 1));
        return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }

private:
    void require(size_t size) const {
        if (size > bytes_.size() - offset_) reject_as_cut(bytes_.size(), "header needs at least", offset_ + size);
        if (offset_ + size > limits::header_bytes) {
            fail(Status::bad_format, "its header is over the limit of ", limits::header_bytes, " bytes");
        }
    }

    std::span<const std::byte> bytes_;
    size_t offset_ = 0;
};

void check_magic(std::span<const std::byte> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    // A file that ends within the magic is left for the cursor to report as cut.
    if (text.empty() || !magic.starts_with(text.substr(0, magic.size()))) {
        reject(Status::bad_format, identify_other_format(text));
    }
}

uint32_t read_version(Cursor& cursor) {
    const auto version = cursor.number<uint32_t>();
    if (version == 2 || version == 3) return version;
    if (version != 0 && (version & 0x00FFFFFF) == 0) {
        reject(Status::unsupported, "is a big-endian GGUF file; only little-endian ones are supported");
    }
    reject(version == 0 ? Status::bad_format : Status::unsupported, "is GGUF version ", version,
           "; only versions 2 and 3 are supported");
}

enum class Values { skip, copy };

Entry read_entry(Cursor& cursor, Values values) {
    Entry entry;
    entry.key = cursor.text("bytes in a key", limits::name_bytes);
    entry.type = cursor.number<ValueType>();
    entry.is_array = entry.type == ValueType::array;
    if (entry.is_array) entry.type = cursor.number<ValueType>();
    if (entry.type == ValueType::array) fail(Status::unsupported, "the key ", quote(entry.key), " holds nested arrays");

    const bool is_text = entry.type == ValueType::string;
    const size_t least_size = is_text ? sizeof(uint64_t) : size_of(entry.type);
    if (least_size == 0) {
        fail(Status::bad_format, "the key ", quote(entry.key), " has the unknown value type ",
             static_cast<uint32_t>(entry.type));
    }
    const size_t count = entry.is_array ? cursor.count("values in an array", limits::array_length, least_size) : 1;
    if (is_text) {
        for (size_t i = 0; i < count; ++i) {
            const std::string_view text = cursor.text("bytes in a string", limits::header_bytes);
            if (values == Values::copy) entry.strings.emplace_back(text);
        }
    } else {
        const auto bytes = cursor.take(count * least_size);
        if (values == Values::copy) entry.numbers.assign(bytes.begin(), bytes.end());
    }
    return entry;
}

TensorInfo read_tensor(Cursor& cursor) {
    TensorInfo tensor;
    tensor.name = cursor.text("bytes in a tensor name", limits::name_bytes);
    const auto n_dims = cursor.number<uint32_t>();
    if (n_dims > tensor.shape.size()) {
        fail(Status::bad_format, "the tensor ", quote(tensor.name), " has ", n_dims, " dimensions; the limit is 4");
    }
    tensor.n_dims = static_cast<int>(n_dims);
    for (uint32_t i = 0; i < n_dims; ++i) tensor.shape[i] = cursor.number<int64_t>();
    tensor.type = cursor.number<Type>();
    return tensor;
}

// Checks that the tensors are aligned and apart, and returns where the last one ends.
uint64_t check_offsets(std::span<const TensorInfo> tensors, std::span<const uint64_t> offsets, size_t alignment) {
    constexpr uint64_t largest_offset = uint64_t{1} << 62; // leaves room to add a size and a header
    std::vector<size_t> order(tensors.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(offsets[i], tensors[i].size); });

    uint64_t end = 0;
    const TensorInfo* previous = nullptr;
    for (const size_t i : order) {
        const auto refuse = [&](const auto&... cause) {
            fail(Status::bad_format, "the tensor ", quote(tensors[i].name), " is at offset ", offsets[i], cause...);
        };
        if (offsets[i] > largest_offset) refuse(", outside the file");
        if (offsets[i] % alignment != 0) refuse(", which is not a multiple of the alignment, ", alignment);
        if (offsets[i] < end) refuse(", where it overlaps ", quote(previous->name));
        end = offsets[i] + tensors[i].size;
        previous = &tensors[i];
    }
    return end;
}

// Returns the tensors' offsets, and the header's size.
std::pair<std::vector<uint64_t>, size_t> parse_header(std::span<const std::byte> bytes, File& file) {
    constexpr size_t least_entry_size = 13;
    constexpr size_t least_tensor_size = 24;

    check_magic(bytes);
    Cursor cursor(bytes);
    cursor.take(magic.size());
    file.version = read_version(cursor);
    const size_t n_tensors = cursor.count("tensors", limits::tensors, least_tensor_size);
    const size_t n_entries = cursor.count("keys", limits::entries, least_entry_size);

    // A copy can take six times the room that it has in the file, so none is made of a header that is past a limit.
    Cursor ahead = cursor;
    for (size_t i = 0; i < n_entries; ++i) read_entry(ahead, Values::skip);
    for (size_t i = 0; i < n_tensors; ++i) {
        read_tensor(ahead);
        ahead.number<uint64_t>();
    }

    for (size_t i = 0; i < n_entries; ++i) {
        Entry entry = read_entry(cursor, Values::copy);
        if (file.metadata.find(entry.key)) fail(Status::bad_format, "the key ", quote(entry.key), " appears twice");
        file.metadata.set(std::move(entry));
    }
    std::vector<uint64_t> offsets;
    for (size_t i = 0; i < n_tensors; ++i) {
        file.add_tensor(read_tensor(cursor));
        offsets.push_back(cursor.number<uint64_t>());
    }
    return {std::move(offsets), cursor.offset()};
}

auto naming_faults(const std::string& name, auto read) {
    try {
        return read();
    } catch (const Verdict& verdict) {
        fail(verdict.status(), "'", name, "' ", verdict.what());
    } catch (const Error& error) {
        if (error.status() == Status::unsupported)
            fail(error.status(), "'", name, "' is not supported: ", error.what());
        fail(Status::bad_format, "'", name, "' is corrupt: ", error.what());
    }
}

} // namespace

void File::locate_tensors(const MappedFile& mapping, std::span<const uint64_t> offsets, size_t header_size) {
    const size_t data_start = round_up<uint64_t>(header_size, alignment());
    if (tensors_.empty()) return; // such a file need not be padded
    const auto bytes = mapping.bytes();
    const uint64_t end = data_start + check_offsets(tensors_, offsets, alignment());
    if (end > bytes.size()) reject_as_cut(bytes.size(), "tensors need", end);
    for (size_t i = 0; i < tensors_.size(); ++i) {
        tensors_[i].data = bytes.data() + data_start + offsets[i];
        tensors_[i].source = &mapping;
    }
}

File File::read(const std::string& path) {
    const auto mapping = std::make_shared<const MappedFile>(path);
    return naming_faults(path, [&] {
        File file;
        const auto [offsets, header_size] = parse_header(mapping->bytes(), file);
        file.locate_tensors(*mapping, offsets, header_size);
        file.parts_.push_back({path, mapping, offsets.size()});
        mapping->release(mapping->bytes().first(header_size)); // all of it has been copied
        return file;
    });
}

std::optional<File> read_header(std::span<const std::byte> start, const std::string& name) {
    return naming_faults(name, [&]() -> std::optional<File> {
        File file;
        try {
            parse_header(start, file);
        } catch (const CutShort&) {
            return std::nullopt;
        }
        return file;
    });
}

} // namespace llama::gguf
