#include "quant/type.h"

#include "capi/boundary.h"
#include "quant/encode/encoder.h"

using namespace llama;
using namespace llama::capi;

namespace {

const TypeInfo& info_of(llama_type type) { return info(static_cast<Type>(type)); }

void check_blocks(const TypeInfo& type, size_t count) {
    if (count % type.block_size != 0)
        fail(Status::invalid_argument, type.name, " takes whole blocks of ", type.block_size, " weights, not ", count);
}

} // namespace

const char* llama_type_name(llama_type type) {
    return guard_pointer([&] { return info_of(type).name; });
}

int64_t llama_type_block_size(llama_type type) {
    return guard(0u, [&] { return info_of(type).block_size; });
}

size_t llama_type_size(llama_type type) {
    return guard(0u, [&] { return info_of(type).block_bytes; });
}

llama_status llama_type_decode(llama_type type, const void* src, float* dst, size_t count) {
    return guard_status([&] {
        const TypeInfo& known = info_of(type);
        if (!known.decode) fail(Status::unsupported, "there is no decoder for ", known.name);
        check_blocks(known, count);
        if (count > 0) known.decode(static_cast<const std::byte*>(not_null(src, "src")), not_null(dst, "dst"), count);
    });
}

llama_status llama_type_encode(llama_type type, const float* src, void* dst, size_t count) {
    return llama_type_encode_weighted(type, src, nullptr, dst, count);
}

llama_status llama_type_encode_weighted(llama_type type, const float* src, const float* importance, void* dst,
                                        size_t count) {
    return guard_status([&] {
        const TypeInfo& known = info_of(type);
        const Encoder encode = encoder_for(known.type);
        if (!encode) fail(Status::unsupported, "there is no encoder for ", known.name);
        check_blocks(known, count);
        if (count > 0) encode(not_null(src, "src"), importance, static_cast<std::byte*>(not_null(dst, "dst")), count);
    });
}
