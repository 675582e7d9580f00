#include "header.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/error.h"
#include "gguf/format.h"
#include "gguf/header.h"
#include "media/families.h"
#include "model/architecture.h"

namespace llama::fuzz {
namespace {

constexpr size_t most_weight_bytes = size_t{3} << 20;
constexpr int most_layers = 12;

template <class Number>
void append(std::string& out, Number number) {
    out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_text(std::string& out, const std::string& text) {
    append<uint64_t>(out, text.size());
    out += text;
}

std::string_view as_text(const std::vector<std::byte>& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// It wraps around for a shape that is too large, and so makes an offset that is wrong too.
uint64_t padded_size(const gguf::TensorInfo& tensor) {
    const TypeInfo* const type = find_type(static_cast<uint32_t>(tensor.type));
    uint64_t count = 1;
    for (const int64_t extent : tensor.shape) count *= static_cast<uint64_t>(extent);
    return round_up<uint64_t>(type ? type->bytes_of(count) : 0, gguf::default_alignment);
}

// Whole blocks of small weights, or any bytes for a type that has no encoder.
std::string noise_of(Type type) {
    std::mt19937 random;
    std::vector<float> values(7 * 256);
    for (float& value : values) value = static_cast<float>(random() % 1001) / 2000 - 0.25f;
    std::string bytes(info(type).bytes_of(values.size()), '\0');
    if (llama_type_encode(static_cast<llama_type>(type), values.data(), bytes.data(), values.size()) != LLAMA_STATUS_OK)
        for (char& byte : bytes) byte = static_cast<char>(random());
    return bytes;
}

std::string_view tame_weights(Type type) {
    static std::map<Type, std::string> known;
    std::string& noise = known[type];
    return noise.empty() ? noise = noise_of(type) : noise;
}

// Read as floats of any width: not a number, zero, the largest, infinity, and anything at all.
std::string_view wild_weights(Choices& choose) {
    using namespace std::string_view_literals;
    return choose.among(
        {"\xff\xff"sv, "\0\0"sv, "\x7f\x7b\x7f\x7f"sv, "\0\0\x80\x7f"sv, "\0\x7c"sv, tame_weights(Type::q8_0)});
}

void append_repeats(std::string& out, std::string_view pattern, size_t size) {
    for (; size > pattern.size(); size -= pattern.size()) out += pattern;
    out += pattern.substr(0, size);
}

bool has_many_layers(const gguf::Metadata& metadata) {
    return std::ranges::any_of(metadata.entries(), [&](const gguf::Entry& entry) {
        return entry.key.ends_with("block_count") && metadata.integer(entry.key) > most_layers;
    });
}

} // namespace

std::vector<Type>& weight_types() {
    static std::vector<Type> types = [] {
        std::vector<Type> all;
        for (uint32_t id = 0; id < LLAMA_TYPE_COUNT; ++id) {
            if (const TypeInfo* const type = find_type(id); type && type->decode) all.push_back(type->type);
        }
        return all;
    }();
    return types;
}

std::optional<Header> Header::read(std::string_view bytes) try {
    const std::optional<gguf::File> file = gguf::read_header(std::as_bytes(std::span(bytes)), "input");
    if (!file) return std::nullopt;
    const auto entries = file->metadata.entries();
    return Header{{entries.begin(), entries.end()}, {file->tensors().begin(), file->tensors().end()}};
} catch (const Error&) {
    return std::nullopt;
}

std::string Header::bytes() const {
    std::string out(gguf::magic);
    append<uint32_t>(out, 3);
    append<uint64_t>(out, tensors.size());
    append<uint64_t>(out, entries.size());
    for (const gguf::Entry& entry : entries) {
        append_text(out, entry.key);
        if (entry.is_array) append(out, gguf::ValueType::array);
        append(out, entry.type);
        if (entry.is_array) append<uint64_t>(out, entry.count());
        for (const std::string& text : entry.strings) append_text(out, text);
        out += as_text(entry.numbers);
    }
    for (uint64_t offset = 0; const gguf::TensorInfo& tensor : tensors) {
        append_text(out, tensor.name);
        append<uint32_t>(out, tensor.n_dims);
        for (int i = 0; i < tensor.n_dims; ++i) append(out, tensor.shape[i]);
        append(out, tensor.type);
        append(out, offset);
        offset += padded_size(tensor);
    }
    return out;
}

std::string_view Header::value(std::string_view key) const {
    const auto found = std::ranges::find(entries, key, &gguf::Entry::key);
    return found == entries.end() ? "" : found->strings.empty() ? as_text(found->numbers) : found->strings.front();
}

void Header::set(gguf::Entry entry) {
    std::erase_if(entries, [&](const gguf::Entry& old) { return old.key == entry.key; });
    entries.push_back(std::move(entry));
}

void Header::refit(std::optional<Type> matrix_type, bool complete) try {
    gguf::File file;
    for (const gguf::Entry& entry : entries) file.metadata.set(entry);
    for (const gguf::TensorInfo& tensor : tensors) file.add_tensor(tensor);
    if (has_many_layers(file.metadata)) return;

    const auto specs = media::is_projector(file.metadata) ? media::layout_of_projector(file) : layout_of(file);
    tensors.clear();
    for (const TensorSpec& spec : specs) {
        const gguf::TensorInfo* const old = file.find_tensor(spec.name);
        if (spec.optional && !old && !complete) continue;
        const auto [columns, rows, experts, more] = spec.shape;
        const Type own = old ? old->type : Type::f32;
        const Type wanted = spec.quant_role == QuantRole::exact ? own : matrix_type.value_or(own);
        const Type type = columns % info(wanted).block_size == 0 ? wanted : Type::f16;
        tensors.push_back({spec.name, type, spec.n_dims, {columns, rows, experts, more}});
    }
} catch (const Error&) { // Loading meets the same fault.
}

std::string Header::write(std::string_view name, std::string start, Choices& choose) const {
    const size_t wild_step = choose.among({0, 1, 5, 64}), first_wild = choose.any<uint8_t>();
    const std::string_view wild = wild_weights(choose);
    start.resize(round_up(start.size(), gguf::default_alignment));
    for (size_t i = 0; i < tensors.size(); ++i) {
        const uint64_t size = padded_size(tensors[i]);
        if (size > most_weight_bytes || start.size() > most_weight_bytes) break;
        const bool is_wild = wild_step > 0 && (i + first_wild) % wild_step == 0;
        append_repeats(start, is_wild ? wild : tame_weights(tensors[i].type), size);
    }
    return write_scratch(name, start);
}

} // namespace llama::fuzz
