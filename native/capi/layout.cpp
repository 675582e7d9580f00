#include "capi/file_handles.h"
#include "model/architecture.h"

using namespace llama;
using namespace llama::capi;

struct llama_layout : Handle<llama_layout> {
    static constexpr char kind[] = "layout";
    explicit llama_layout(const gguf::Metadata& metadata) : specs(layout_of(metadata)) {}

    const std::vector<TensorSpec> specs;
};

static_assert(static_cast<int>(Transform::rope_factors) == LLAMA_TRANSFORM_ROPE_FACTORS);

namespace {

llama_quant_class class_of(QuantRole role) {
    switch (role) {
    case QuantRole::exact: return LLAMA_QUANT_CLASS_EXACT;
    case QuantRole::embedding: return LLAMA_QUANT_CLASS_EMBEDDING;
    case QuantRole::output: return LLAMA_QUANT_CLASS_OUTPUT;
    case QuantRole::query:
    case QuantRole::key:
    case QuantRole::value:
    case QuantRole::attention_output: return LLAMA_QUANT_CLASS_ATTENTION;
    default: return LLAMA_QUANT_CLASS_FEED_FORWARD;
    }
}

} // namespace

const char* llama_architecture_for(const char* model_type) {
    return guard_pointer([&] {
        const Architecture* architecture = architecture_for_checkpoint(not_null(model_type, "model_type"));
        if (!architecture) fail(Status::unsupported, "checkpoints of type '", model_type, "' are not supported");
        return architecture->name;
    });
}

llama_layout* llama_layout_init(const llama_gguf* metadata) {
    return guard_pointer([&] { return new llama_layout(live(metadata).file.metadata); });
}

int64_t llama_layout_n_tensors(const llama_layout* layout) {
    return guard(int64_t{-1}, [&] { return std::ssize(live(layout).specs); });
}

llama_status llama_layout_get_tensor(const llama_layout* layout, int64_t i, llama_layout_tensor* out) {
    return guard_status([&] {
        if (i < 0 || i >= std::ssize(live(layout).specs)) fail(Status::invalid_argument, "there is no tensor ", i);
        const TensorSpec& spec = layout->specs[i];
        *not_null(out, "out") = {
            .name = spec.name.c_str(),
            .source = spec.checkpoint_name.c_str(),
            .n_dims = spec.n_dims,
            .shape = {spec.shape[0], spec.shape[1], spec.shape[2], 1},
            .transform = static_cast<llama_transform>(spec.transform),
            .group_rows = spec.group_rows,
            .quant_class = class_of(spec.quant_role),
            .optional = spec.optional,
            .reserved = {},
        };
    });
}

void llama_layout_free(llama_layout* layout) { destroy(layout); }
