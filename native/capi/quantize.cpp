#include "model/quantize/quantize.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "capi/file_handles.h"
#include "gguf/split.h"
#include "gguf/writer.h"
#include "runtime/calibration/calibration.h"

using namespace llama;
using namespace llama::capi;

namespace {

Type weight_type(const llama_type& type) {
    const TypeInfo& known = info(Type{id_of(type)});
    if (!known.decode) fail(Status::invalid_argument, "weights cannot be stored as ", known.name);
    return known.type;
}

std::optional<Type> optional_type(const llama_type& type) {
    return id_of(type) == LLAMA_TYPE_DEFAULT ? std::nullopt : std::optional(weight_type(type));
}

template <size_t size>
std::string terminated(const char (&text)[size]) {
    if (!std::memchr(text, '\0', size)) fail(Status::invalid_argument, "a text in kv_overrides does not end in a NUL");
    return text;
}

gguf::Entry entry_of(const llama_model_kv_override& from) {
    using gguf::Entry;
    const std::string key = terminated(from.key);
    if (key.starts_with("split.")) fail(Status::invalid_argument, "the key ", quote(key), " cannot be overridden");
    switch (id_of(from.tag)) {
    case LLAMA_KV_OVERRIDE_TYPE_INT:
        return std::in_range<uint32_t>(from.val_i64) ? Entry::number(key, static_cast<uint32_t>(from.val_i64))
                                                     : Entry::number(key, from.val_i64);
    case LLAMA_KV_OVERRIDE_TYPE_FLOAT: return Entry::number(key, static_cast<float>(from.val_f64));
    case LLAMA_KV_OVERRIDE_TYPE_BOOL: return Entry::number(key, from.val_bool);
    case LLAMA_KV_OVERRIDE_TYPE_STR: return {key, gguf::ValueType::string, false, {}, {terminated(from.val_str)}};
    default: fail(Status::invalid_argument, "the override of ", quote(key), " has the unknown tag ", id_of(from.tag));
    }
}

QuantizeOptions options_of(const llama_model_quantize_params* given) {
    const llama_model_quantize_params& params = *not_null(given, "params");
    check_reserved(params);
    if (params.prune_layers && params.prune_layers[0] != -1) fail(Status::unsupported, "prune_layers is not supported");

    QuantizeOptions options;
    options.mix = params.only_copy ? nullptr : &mix_for(id_of(params.ftype));
    options.pure = params.pure;
    options.allow_requantize = params.allow_requantize;
    options.quantize_output = params.quantize_output_tensor;
    options.output_type = optional_type(params.output_tensor_type);
    options.embedding_type = optional_type(params.token_embedding_type);
    for (const auto* each = params.tt_overrides; each && each->pattern; ++each) {
        if (!*each->pattern) fail(Status::invalid_argument, "a tensor pattern is empty");
        options.overrides.push_back({each->pattern, weight_type(each->type)});
    }
    if (params.only_copy && (options.output_type || options.embedding_type || !options.overrides.empty())) {
        fail(Status::invalid_argument, "only_copy cannot change a tensor's type");
    }
    for (const auto* each = params.imatrix; each && each->name; ++each) {
        const std::span values(not_null(each->data, "an importance matrix's data"), each->size);
        if (!options.importance.emplace(each->name, values).second) {
            fail(Status::invalid_argument, "the importance matrix names ", quote(each->name), " twice");
        }
    }
    for (const auto* each = params.kv_overrides; each && each->key[0]; ++each) {
        options.metadata.push_back(entry_of(*each));
    }
    return options;
}

QuantizeRun run_of(const llama_model_quantize_params& params) {
    if (params.nthread > ThreadPool::max_threads) {
        fail(Status::invalid_argument, "the limit is ", ThreadPool::max_threads, " threads, not ", params.nthread);
    }
    const auto progress = [&params](float share) {
        if (params.progress_callback && !params.progress_callback(share, params.progress_callback_user_data)) {
            fail(Status::aborted, "it was cancelled");
        }
    };
    return {params.nthread > 0 ? params.nthread : usable_cores(), params.keep_split, progress};
}

std::optional<CalibrationText> text_of(const llama_model_quantize_params& params) {
    const auto refuse = [](const auto&... cause) { fail(Status::invalid_argument, cause...); };
    const int32_t n_chunks = params.n_calibration_chunks, chunk_size = params.calibration_chunk_size;
    if (!params.calibration_tokens && n_chunks == 0) {
        if (params.max_file_size > 0) refuse("max_file_size needs calibration_tokens");
        return std::nullopt;
    }
    if (n_chunks < 1 || chunk_size < 1) refuse("there cannot be ", n_chunks, " chunks of ", chunk_size, " tokens");
    if (params.only_copy) refuse("only_copy has no use for calibration_tokens");
    if (params.imatrix && params.imatrix->name) refuse("give calibration_tokens or an importance matrix, not both");
    if (params.max_file_size > 0 && (params.pure || params.keep_split)) {
        refuse("max_file_size cannot be combined with ", params.pure ? "pure" : "keep_split");
    }
    const size_t n_tokens = static_cast<size_t>(n_chunks) * chunk_size;
    return CalibrationText{{not_null(params.calibration_tokens, "calibration_tokens"), n_tokens}, chunk_size};
}

// Reads and plans. `use` gets the plan, and a function that carries it out to a path.
auto with_plan(const char* path, const llama_model_quantize_params* params, auto use) {
    const QuantizeOptions options = options_of(params);
    const std::optional<CalibrationText> text = text_of(*params);
    const gguf::File model = gguf::read_model(not_null(path, "fname_inp"));
    try {
        std::optional<Calibration> calibration;
        if (text) calibration.emplace(model, *text, run_of(*params));
        QuantizePlan plan = text ? calibration->plan(options, params->max_file_size) : QuantizePlan(model, options);
        return use(plan, [&](const char* output) {
            text ? calibration->write(plan, output) : quantize(model, plan, output, run_of(*params));
        });
    } catch (const Error& error) {
        fail(error.status(), "cannot quantize '", path, "': ", error.what());
    }
}

} // namespace

const char* llama_mix_name(llama_ftype ftype) {
    const Mix* mix = find_mix(id_of(ftype));
    return mix ? mix->name : nullptr;
}

bool llama_mix_needs_imatrix(llama_ftype ftype) {
    return guard(false, [&] { return mix_for(id_of(ftype)).needs_importance(); });
}

llama_model_quantize_params llama_model_quantize_default_params(void) {
    llama_model_quantize_params params{};
    params.ftype = LLAMA_FTYPE_MOSTLY_Q5_1;
    params.output_tensor_type = LLAMA_TYPE_DEFAULT;
    params.token_embedding_type = LLAMA_TYPE_DEFAULT;
    params.quantize_output_tensor = true;
    return params;
}

uint32_t llama_model_quantize(const char* fname_inp, const char* fname_out, const llama_model_quantize_params* params) {
    return guard_status([&] {
        if (!not_null(params, "params")->dry_run) not_null(fname_out, "fname_out");
        with_plan(fname_inp, params, [&](const QuantizePlan& plan, auto write) {
            if (!params->dry_run) return write(fname_out);
            plan.warn_of_compromises();
            if (const auto objection = plan.objection()) log(LogLevel::warning, *objection);
            report(concat("the quantized model would take ", gguf::file_size(plan.header), " bytes"));
        });
    });
}

llama_gguf* llama_model_quantize_plan(const char* fname_inp, const llama_model_quantize_params* params) {
    return guard_pointer([&] {
        return with_plan(fname_inp, params,
                         [](QuantizePlan& plan, auto) { return new llama_gguf(std::move(plan.header)); });
    });
}
