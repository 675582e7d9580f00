#include "quant/type.h"

#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

namespace {

const TypeInfo& info_of(llama_type type) { return info(static_cast<Type>(type)); }

template <class Convert, class From, class To>
llama_status convert(llama_type type, Convert TypeInfo::* converter, const char* role, From* src, To* dst,
                     size_t count) {
    return guard_status([&] {
        const TypeInfo& known = info_of(type);
        if (!(known.*converter)) fail(Status::unsupported, "there is no ", role, " for ", known.name);
        if (count % known.block_size != 0) {
            fail(Status::invalid_argument, known.name, " takes whole blocks of ", known.block_size, " weights, not ",
                 count);
        }
        if (count > 0) (known.*converter)(not_null(src, "src"), not_null(dst, "dst"), count);
    });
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
    return convert(type, &TypeInfo::decode, "decoder", static_cast<const std::byte*>(src), dst, count);
}

llama_status llama_type_encode(llama_type type, const float* src, void* dst, size_t count) {
    return convert(type, &TypeInfo::encode, "encoder", src, static_cast<std::byte*>(dst), count);
}
