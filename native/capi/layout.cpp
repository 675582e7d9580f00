#include <charconv>

#include "capi/file_handles.h"
#include "media/families.h"
#include "model/architecture.h"

using namespace llama;
using namespace llama::capi;

struct llama_layout : Handle<llama_layout> {
    static constexpr char kind[] = "layout";

    struct Tensor {
        TensorSpec spec;
        std::string recipes, source;
    };

    llama_layout(gguf::Metadata settings, const Checkpoint& checkpoint, bool converting);

    llama_gguf metadata;
    std::vector<Tensor> tensors;
};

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

// The first recipe's steps, if they are among those that have a name of their own.
void name_transform(std::string_view recipes, llama_layout_tensor& out) {
    const std::string_view recipe = recipes.substr(0, recipes.find(" | "));
    const std::string_view steps = recipe.substr(std::min(recipe.find(';'), recipe.size()));
    constexpr std::string_view rotary = "; pair_rotary ";
    if (std::string_view(out.name) == "rope_freqs.weight") {
        out.transform = LLAMA_TRANSFORM_ROPE_FACTORS;
    } else if (steps.starts_with(rotary) && steps.rfind(';') == 0) {
        out.transform = LLAMA_TRANSFORM_PAIR_ROTARY;
        std::from_chars(steps.data() + rotary.size(), steps.data() + steps.size(), out.group_rows);
    } else {
        out.transform = recipe.find('*') != recipe.npos ? LLAMA_TRANSFORM_OTHER
                        : steps.empty()                 ? LLAMA_TRANSFORM_NONE
                        : steps == "; each; half 0"     ? LLAMA_TRANSFORM_FIRST_HALF
                        : steps == "; each; half 1"     ? LLAMA_TRANSFORM_SECOND_HALF
                                                        : LLAMA_TRANSFORM_OTHER;
    }
}

} // namespace

llama_layout::llama_layout(gguf::Metadata settings, const Checkpoint& checkpoint, bool converting) {
    metadata.file.metadata = std::move(settings);
    metadata.lent = true;
    const gguf::File& file = metadata.file;
    for (TensorSpec& spec : media::is_projector(file.metadata) ? media::layout_of_projector(file) : layout_of(file)) {
        const std::string recipes = checkpoint.recipes_of(spec).value_or("");
        if (converting && recipes.empty() && spec.optional) continue;
        if (converting && recipes.empty()) fail(Status::unsupported, "nothing in a checkpoint makes '", spec.name, "'");
        const std::string stem = recipes.substr(0, recipes.find_first_of("; "));
        const std::string source = stem.empty() ? "" : stem + (spec.name.ends_with(".bias") ? ".bias" : ".weight");
        tensors.push_back({std::move(spec), recipes, source});
    }
}

const char* llama_architecture_for(const char* model_type) {
    return guard_pointer([&] { return architecture_for_checkpoint(not_null(model_type, "model_type")).name; });
}

llama_layout* llama_layout_init(const llama_gguf* metadata) {
    return guard_pointer([&] { return new llama_layout(live(metadata).file.metadata, Checkpoint({}), false); });
}

llama_layout* llama_layout_init_from_config(const llama_gguf* config) {
    return guard_pointer([&] {
        Checkpoint checkpoint(live(config).file.metadata);
        gguf::Metadata metadata =
            checkpoint.has("projection_width") ? media::convert_projector(checkpoint) : checkpoint.convert();
        return new llama_layout(std::move(metadata), checkpoint, true);
    });
}

const llama_gguf* llama_layout_get_metadata(const llama_layout* layout) {
    return guard_pointer([&] { return &live(layout).metadata; });
}

int64_t llama_layout_n_tensors(const llama_layout* layout) {
    return guard(int64_t{-1}, [&] { return std::ssize(live(layout).tensors); });
}

llama_status llama_layout_get_tensor(const llama_layout* layout, int64_t i, llama_layout_tensor* out) {
    return guard_status([&] {
        if (i < 0 || i >= std::ssize(live(layout).tensors)) fail(Status::invalid_argument, "there is no tensor ", i);
        const auto& [spec, recipes, source] = layout->tensors[i];
        *not_null(out, "out") = {
            .name = spec.name.c_str(),
            .source = source.c_str(),
            .n_dims = spec.n_dims,
            .shape = {spec.shape[0], spec.shape[1], spec.shape[2], spec.shape[3]},
            .transform = {},
            .group_rows = 0,
            .quant_class = class_of(spec.quant_role),
            .optional = spec.optional,
            .recipes = recipes.c_str(),
            .reserved = {},
        };
        name_transform(recipes, *out);
    });
}

void llama_layout_free(llama_layout* layout) { destroy(layout); }
