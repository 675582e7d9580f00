#include "media/families.h"

#include "base/error.h"
#include "media/families/list.h"

namespace llama::media {

#define LLAMA_ENCODER(name)                                                                                            \
    namespace family_##name {                                                                                          \
        std::vector<EncoderFamily> families();                                                                         \
    }
LLAMA_ENCODERS
#undef LLAMA_ENCODER

namespace {

const std::vector<EncoderFamily>& all_families() {
    // Never destroyed: another thread may be loading a model while the process exits.
    static const auto& all = *new std::vector([] {
        std::vector<EncoderFamily> list;
#define LLAMA_ENCODER(name) std::ranges::copy(family_##name::families(), std::back_inserter(list));
        LLAMA_ENCODERS
#undef LLAMA_ENCODER
        return list;
    }());
    return all;
}

} // namespace

const EncoderFamily* family_of(const ArchitectureKeys& keys, Modality modality) {
    if (!keys.flag(concat("has_", key_name(modality), "_encoder"), false)) return nullptr;
    // The first files were all LLaVA's, and do not say so.
    const std::string type =
        keys.text(concat(key_name(modality), ".projector_type"), keys.text("projector_type", "mlp"));
    std::string known;
    for (const EncoderFamily& family : all_families()) {
        if (family.modality != modality) continue;
        if (family.projector_type == type) return &family;
        known += concat(known.empty() ? "" : ", ", family.projector_type);
    }
    fail(Status::unsupported, "the ", key_name(modality), " encoder ", quote(type),
         " is not supported (these are: ", known, ")");
}

const EncoderFamily* family_for_checkpoint(std::string_view model_type) {
    for (const EncoderFamily& family : all_families()) {
        if (std::ranges::count(family.model_types, model_type) > 0) return &family;
    }
    return nullptr;
}

bool is_projector(const gguf::Metadata& metadata) {
    const std::string* const architecture = metadata.text("general.architecture");
    return architecture && *architecture == "clip";
}

gguf::Metadata convert_projector(Checkpoint& checkpoint) {
    const std::string type = checkpoint.text("model_type");
    const EncoderFamily* const family = family_for_checkpoint(type);
    if (!family) fail(Status::unsupported, "the projector of the model_type ", quote(type), " is not supported");
    return checkpoint.convert_as("clip", [&] {
        checkpoint.write(concat("has_", key_name(family->modality), "_encoder"), true);
        checkpoint.write("projector_type", family->projector_type);
        family->convert(checkpoint);
    });
}

std::vector<TensorSpec> layout_of_projector(const gguf::File& file) {
    LayoutRecorder recorder(file);
    for (const Modality modality : {Modality::image, Modality::audio}) {
        const EncoderFamily* const family = family_of(ArchitectureKeys(file.metadata), modality);
        if (!family) continue;
        Builder builder(file, recorder, modality, family->has_layers);
        family->build(builder);
    }
    return std::move(recorder.specs);
}

} // namespace llama::media
