#include "runtime/fingerprint.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/error.h"
#include "memory/crc32.h"

namespace llama {
namespace {

constexpr size_t n_samples = 8, sample_size = 4096;

class Checksum {
public:
    uint32_t value = 0;

    void add_bytes(std::span<const std::byte> bytes) { value = crc32(bytes, value); }
    void add(uint64_t number) { add_bytes(std::as_bytes(std::span(&number, 1))); }
    void add(const std::string& text) {
        add(text.size());
        add_bytes(std::as_bytes(std::span(text)));
    }

    void add_samples(std::span<const std::byte> bytes) {
        if (bytes.size() <= n_samples * sample_size) return add_bytes(bytes);
        for (size_t i = 0; i < n_samples; ++i) {
            add_bytes(bytes.subspan((bytes.size() - sample_size) * i / (n_samples - 1), sample_size));
        }
    }
};

void add_tensor(Checksum& digest, const gguf::TensorInfo& tensor) {
    digest.add(tensor.name);
    digest.add(static_cast<uint64_t>(tensor.type));
    for (const int64_t extent : tensor.shape) digest.add(extent);
    digest.add_samples({tensor.data, tensor.size});
    if (tensor.source) tensor.source->release({tensor.data, tensor.size});
}

uint32_t digest_of(std::span<const ScaledAdapter> adapters) {
    Checksum digest;
    for (const auto& [adapter, scale] : adapters) {
        for (const auto& [name, factors] : adapter->factors()) {
            digest.add(name);
            digest.add(std::bit_cast<uint32_t>(scale * factors.scale));
            for (const Weight* factor : {&factors.down, &factors.up})
                digest.add_samples({factor->data, factor->bytes()});
        }
    }
    return digest.value;
}

// A recurrent state is saved as it lies, so a release that arranges its parts otherwise must not take it for its own.
uint32_t digest_of_layout(const Graph& graph) {
    Checksum digest;
    for (const KvShape& cache : graph.memory.caches) {
        for (const int number : {cache.n_heads, cache.key_size, cache.value_size, cache.window, int{cache.encoded}}) {
            digest.add(number);
        }
    }
    digest.add(graph.memory.state_floats);
    const auto add_part = [&](const auto& op) {
        if constexpr (requires { op.state; }) digest.add(op.state);
        if constexpr (requires { op.heads.state; }) {
            digest.add(op.heads.state);
            digest.add(state_strip);
        }
    };
    for (const Op& op : graph.ops) std::visit(add_part, op);
    return digest.value;
}

const char* name_of(Type type) {
    const TypeInfo* const known = find_type(static_cast<uint32_t>(type));
    return known ? known->name : "unknown";
}

} // namespace

// In the order of their names, so that splitting or rewriting a file changes nothing.
uint32_t digest_of(const gguf::File& model) {
    for (const gguf::File::Part& part : model.parts()) part.mapping->require_unchanged();
    const std::string own_keys = *model.metadata.text("general.architecture") + ".";
    std::map<std::string_view, const gguf::Entry*> entries;
    for (const gguf::Entry& entry : model.metadata.entries()) {
        if (entry.key.starts_with(own_keys) || entry.key == "tokenizer.ggml.tokens") entries[entry.key] = &entry;
    }
    std::map<std::string_view, const gguf::TensorInfo*> tensors;
    for (const gguf::TensorInfo& tensor : model.tensors()) tensors[tensor.name] = &tensor;

    Checksum digest;
    for (const auto& [key, entry] : entries) {
        digest.add(entry->key);
        digest.add_bytes(entry->numbers);
        for (const std::string& text : entry->strings) digest.add(text);
    }
    for (const auto& [name, tensor] : tensors) add_tensor(digest, *tensor);
    return digest.value;
}

Fingerprint Fingerprint::of(uint32_t model_digest, const Graph& graph, std::span<const ScaledAdapter> adapters) {
    Fingerprint result;
    result.model = model_digest;
    result.adapters = digest_of(adapters);
    result.layout = digest_of_layout(graph);
    if (!graph.memory.caches.empty()) {
        result.key_type = graph.memory.caches.front().key_type;
        result.value_type = graph.memory.caches.front().value_type;
    }
    for (const Op& op : graph.ops) {
        if (const auto* angles = std::get_if<op::RopeAngles>(&op)) {
            result.rope.push_back(angles->magnitude);
            result.rope.insert(result.rope.end(), angles->frequencies.begin(), angles->frequencies.end());
        }
    }
    return result;
}

Fingerprint Fingerprint::read(ByteReader& in) {
    const auto word = [&] { return in.get<uint32_t>(); };
    return {word(), word(), word(), static_cast<Type>(word()), static_cast<Type>(word()), in.get_array<float>()};
}

void Fingerprint::write(ByteWriter& out) const {
    for (const uint32_t digest : {model, adapters, layout}) out.put(digest);
    for (const Type type : {key_type, value_type}) out.put(static_cast<uint32_t>(type));
    out.put_array<float>(rope);
}

void Fingerprint::require_same(const Fingerprint& saved) const {
    const auto refuse = [](const auto&... parts) { fail(Status::bad_format, "the state was saved with ", parts...); };
    // C libraries may round a frequency's last bit differently.
    const auto is_close = [](float a, float b) { return std::fabs(a - b) <= 1e-6f * std::fabs(a); };
    if (saved.model != model) refuse("another model, or another quantization of it");
    if (saved.adapters != adapters) refuse("other LoRA adapters, or other scales");
    if (saved.layout != layout) refuse("another layout of this model's memory");
    if (saved.key_type != key_type || saved.value_type != value_type) {
        refuse(name_of(saved.key_type), " keys and ", name_of(saved.value_type), " values, and this context has ",
               name_of(key_type), " and ", name_of(value_type));
    }
    if (!std::ranges::equal(rope, saved.rope, is_close)) refuse("other RoPE settings (LongRoPE's follow n_ctx)");
}

} // namespace llama
