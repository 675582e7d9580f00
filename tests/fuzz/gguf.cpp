// A model, a projector or an adapter, from its file to the first logits.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "contexts.h"
#include "header_mutator.h"

namespace llama::fuzz {
namespace {

constexpr int most_vectors = 400; // of an image or a sound. More would only be slow

llama_model_ptr load(const std::string& path, const char* projector, Choices& choose) {
    llama_model_params params = model_params();
    params.mmproj = projector;
    params.device = choose.one_in(32) ? "reference" : "cpu";
    params.use_extra_bufts = !choose.one_in(3);
    params.use_mmap = !choose.one_in(8);
    params.check_tensors = choose.one_in(8);
    setenv("LLAMA_CPU_TIER", choose.among({"", "", "", "avx2", "baseline", "avx512bw", "avxvnni"}), true);
    llama_model_ptr model;
    SUCCEEDS((model.reset(llama_model_load_from_file(path.c_str(), params)), model != nullptr));
    return model;
}

llama_context_ptr open_context(llama_model* model, llama_context_params params) {
    llama_context_ptr context;
    SUCCEEDS((context.reset(llama_init_from_model(model, params)), context != nullptr));
    return context;
}

// What `llama inspect`, `llama plan` and `llama quantize` make of a file.
void study(const std::string& path, std::string_view header_bytes, Choices& choose) {
    const bool plans = choose.one_in(4), quantizes = choose.one_in(16);
    const llama_ftype mix = choose.among({LLAMA_FTYPE_MOSTLY_Q8_0, LLAMA_FTYPE_MOSTLY_Q4_0, LLAMA_FTYPE_MOSTLY_F16});
    const uint64_t room = (uint64_t{8} << 30) >> choose.below(16);
    if (quantizes) {
        llama_model_quantize_params params = llama_model_quantize_default_params();
        params.ftype = mix;
        params.nthread = 1;
        params.allow_requantize = true;
        const std::string output = scratch_path("quantized.gguf");
        if (SUCCEEDS(llama_model_quantize(path.c_str(), output.c_str(), &params) == 0))
            EXPECT(llama_gguf_ptr(llama_gguf_open(output.c_str())), llama_last_error());
    }

    llama_gguf* read = nullptr;
    if (!plans || !SUCCEEDS(llama_gguf_read_header(header_bytes.data(), header_bytes.size(), "input", &read) == 0))
        return;
    const llama_gguf_ptr header(read);
    llama_outline_ptr outline;
    if (!SUCCEEDS((outline.reset(llama_outline_init(header.get())), outline != nullptr))) return;
    llama_outline_sizes sizes;
    SUCCEEDS(llama_outline_get_sizes(outline.get(), &sizes) == 0);
    SUCCEEDS(llama_outline_set_mix(outline.get(), LLAMA_FTYPE_MOSTLY_Q4_K_M) >= 0);
    llama_device gpu{};
    gpu.name = gpu.description = "card";
    gpu.kind = LLAMA_DEVICE_KIND_DISCRETE;
    gpu.total_bytes = gpu.free_bytes = room;
    const llama_context_params context = context_params();
    llama_plan_part parts[2];
    llama_work work[64];
    if (SUCCEEDS(llama_outline_plan(outline.get(), &context, &gpu, 1, parts) == 0))
        SUCCEEDS(llama_outline_count_work(outline.get(), 8, 100, work, std::size(work)) >= 0);
}

void describe(const llama_model* model) {
    char text[40];
    SUCCEEDS(llama_model_desc(model, text, sizeof text) >= 0);
    for (int i = 0; i < llama_model_meta_count(model); ++i)
        EXPECT(llama_model_meta_val_str_by_index(model, i, text, sizeof text) >= 0, llama_last_error());
    llama_model_cls_label(model, llama_model_n_cls_out(model) - 1);
    llama_model_chat_template(model, nullptr);
    llama_model_decoder_start_token(model);
}

bool read_prompt(llama_context* context, int n_tokens) {
    const llama_model* const model = llama_get_model(context);
    const Tokens tokens = some_tokens(model, n_tokens);
    const bool has_both = llama_model_has_encoder(model) && llama_model_has_decoder(model);
    return (!has_both || feed(context, tokens, 0, llama_encode)) && feed(context, tokens);
}

void read_embeddings(llama_context* context) {
    const llama_model* const model = llama_get_model(context);
    const bool ranks = llama_pooling_type(context) == LLAMA_POOLING_TYPE_RANK;
    const bool pools = llama_pooling_type(context) != LLAMA_POOLING_TYPE_NONE;
    const float* values;
    if (!SUCCEEDS(values = pools ? llama_get_embeddings_seq(context, 0) : llama_get_embeddings_ith(context, -1)))
        return;
    const std::vector copy(values, values + (ranks ? llama_model_n_cls_out(model) : llama_model_n_embd_out(model)));
}

void run_model(llama_model* model, bool may_look_ahead, Choices& choose) {
    describe(model);
    llama_context_params params = context_params();
    params.type_k = params.type_v = choose.among({LLAMA_TYPE_F16, LLAMA_TYPE_F16, LLAMA_TYPE_Q8_0, LLAMA_TYPE_Q4_0});
    params.embeddings = choose.one_in(6);
    const int n_tokens = choose.among({9, 1, 2, 5, 33, 70});
    const bool watches = choose.one_in(6), compares = choose.one_in(4), saves = choose.one_in(4);

    const llama_context_ptr owner = open_context(model, params);
    llama_context* const context = owner.get();
    if (!context) return;
    const bool drafts = SUCCEEDS(llama_set_nextn(context, true) == 0);
    if (watches) {
        SUCCEEDS(llama_set_route_recording(context, true, true) == 0);
        SUCCEEDS(llama_set_input_statistics(context, true) == 0);
        SUCCEEDS(llama_set_profiling(context, true) == 0);
    }
    if (!read_prompt(context, n_tokens)) return;
    const std::vector<float> logits = last_logits(context);
    read_embeddings(context);
    if (drafts) SUCCEEDS(llama_nextn_predict(context, 0, n_tokens, 0));

    if (compares && !may_look_ahead) {
        params.n_ubatch = 3;
        const llama_context_ptr other = open_context(model, params);
        if (other && read_prompt(other.get(), n_tokens)) EXPECT(same_bits(last_logits(other.get()), logits));
    }
    if (saves) {
        const bool restored = restore(context, state_of(context));
        EXPECT(restored || llama_last_status() == LLAMA_STATUS_OUT_OF_MEMORY, llama_last_error());
        llama_memory_seq_add(llama_get_memory(context), 0, 1, -1, 5);
    }
    feed(context, {0});
}

llama_media* some_media(const llama_model* model, Choices& choose) {
    const int width = choose.among({40, 1, 7, 64, 150}), height = choose.among({24, 1, 3, 64, 111});
    const int max_tokens = choose.among({0, 1, 40}), rate = choose.among({16000, 8000, 44100});
    if (llama_model_media_marker(model, LLAMA_MODALITY_IMAGE) && !choose.one_in(3)) {
        const std::vector<uint8_t> pixels(3 * width * height, 200);
        return llama_media_init_from_image(model, pixels.data(), width, height, max_tokens);
    }
    std::vector<float> samples(width * height);
    for (int i = 0; float& sample : samples) sample = static_cast<float>(i++ % 17) / 17;
    return llama_media_init_from_audio(model, samples.data(), samples.size(), rate);
}

void run_projector(llama_model* model, Choices& choose) {
    llama_media_ptr media;
    if (!SUCCEEDS((media.reset(some_media(model, choose)), media != nullptr))) return;
    const llama_token* const first = llama_media_tokens(media.get());
    Tokens tokens(first, first + llama_media_n_tokens(media.get()));
    if (llama_media_n_vectors(media.get()) > most_vectors) return;

    llama_context_params params = context_params();
    params.n_ctx = 2 * most_vectors;
    const llama_context_ptr context = open_context(model, params);
    const llama_media_place place{media.get(), 0, 0};
    const llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
    if (!SUCCEEDS(llama_decode_media(context.get(), batch, &place, 1) == 0)) return;
    std::vector<float> vectors(llama_media_n_vectors(media.get()) * llama_model_n_embd_inp(model));
    EXPECT(llama_media_encode(context.get(), media.get(), vectors.data()) == 0, llama_last_error());
    EXPECT(std::ranges::all_of(vectors, [](float value) { return std::isfinite(value); }));
    feed(context.get(), {0});
}

void run_adapter(llama_model* model, const std::string& path, Choices& choose) {
    llama_adapter_lora* adapter;
    if (!SUCCEEDS(adapter = llama_adapter_lora_init(model, path.c_str()))) return;
    const llama_context_ptr context = open_context(model, context_params());
    llama_adapter_lora* twice[] = {adapter, adapter};
    if (!SUCCEEDS(llama_set_adapters_lora(context.get(), twice, 1 + choose.below(2), nullptr) == 0)) return;
    if (read_prompt(context.get(), choose.among({5, 1, 33}))) state_of(context.get());
}

// The last tensor goes in a second part. Keys of the header's own may say otherwise.
std::string write_parts(Header first, Choices& choose) {
    Header second{{}, {first.tensors.back()}};
    const auto n_tensors = static_cast<int32_t>(first.tensors.size());
    first.tensors.pop_back();
    std::string path;
    for (int32_t number = 1; Header* const part : {&second, &first}) {
        for (const auto& [key, value] : {std::pair{"no", number}, {"count", 2}, {"tensors.count", n_tensors}}) {
            if (part->value(concat("split.", key)).empty())
                part->set(gguf::Entry::number(concat("split.", key), value));
        }
        path = part->write(concat("input-0000", 1 + number--, "-of-00002.gguf"), part->bytes(), choose);
    }
    return path;
}

// The model that a projector or an adapter is for.
std::optional<std::string> base_of(const Header& header) {
    static const std::vector<std::filesystem::path> bases = seeds_in("bases");
    const auto found = std::ranges::find(bases, header.value("fuzz.base"), &std::filesystem::path::stem);
    return found == bases.end() ? std::nullopt : std::optional(found->string());
}

void run_gguf(std::string_view input) {
    std::optional<Header> header = Header::read(input);
    const std::string choices(header ? header->value(choices_key) : "");
    Choices choose(choices);
    if (!header) {
        EXPECT(!load(write_scratch("input.gguf", input), nullptr, choose));
        return;
    }

    const bool refits = !choose.one_in(3), retypes = choose.one_in(2), completes = choose.one_in(4);
    const Type type = choose.among(weight_types());
    if (refits) header->refit(retypes ? std::optional(type) : std::nullopt, completes);
    const std::string start = refits ? header->bytes() : std::string(input);
    const bool splits = choose.one_in(16) && !header->tensors.empty();
    const std::string path = splits ? write_parts(*header, choose) : header->write("input.gguf", start, choose);
    study(path, start, choose);

    const std::optional<std::string> base = base_of(*header);
    const bool is_projector = base && header->architecture() == "clip";
    const llama_model_ptr model = load(base.value_or(path), is_projector ? path.c_str() : nullptr, choose);
    if (!model) return;
    if (is_projector) return run_projector(model.get(), choose);
    if (base) return run_adapter(model.get(), path, choose);
    run_model(model.get(), !header->value(concat(header->architecture(), ".attention.causal")).empty(), choose);
}

std::optional<HeaderMutator> gguf_mutator;

} // namespace

Target gguf_target() {
    return {[] { gguf_mutator.emplace("gguf"); }, run_gguf,
            [](std::string input, Choices& chance) { return (*gguf_mutator)(std::move(input), chance); }};
}

} // namespace llama::fuzz
