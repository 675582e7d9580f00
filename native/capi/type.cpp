#include "quant/type.h"

#include "capi/boundary.h"
#include "quant/encode/encoder.h"

using namespace llama;
using namespace llama::capi;

namespace {

const TypeInfo& info_of(const llama_type& type) { return info(Type{id_of(type)}); }

void check_blocks(const TypeInfo& type, size_t count) {
    if (count % type.block_size != 0)
        fail(Status::invalid_argument, type.name, " takes whole blocks of ", type.block_size, " weights, not ", count);
}

void encode(const TypeInfo& type, const float* src, const float* importance, void* dst, size_t count) {
    const Encoder encoder = encoder_for(type.type);
    if (!encoder) fail(Status::unsupported, "there is no encoder for ", type.name);
    check_blocks(type, count);
    if (count > 0) encoder(not_null(src, "src"), importance, static_cast<std::byte*>(not_null(dst, "dst")), count);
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
    return guard_status([&] { encode(info_of(type), src, nullptr, dst, count); });
}

llama_status llama_type_encode_weighted(llama_type type, const float* src, const float* importance, void* dst,
                                        size_t count) {
    return guard_status([&] { encode(info_of(type), src, importance, dst, count); });
}
