#include "capi/placement_request.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "capi/boundary.h"
#include "runtime/options.h"

namespace llama::capi {
namespace {

std::vector<float> shares_of(const float* tensor_split, size_t n_gpus) {
    if (!tensor_split) return {};
    const std::vector<float> shares(tensor_split, tensor_split + n_gpus);
    for (const float share : shares) {
        if (!std::isfinite(share) || share < 0) fail(Status::invalid_argument, "tensor_split cannot hold ", share);
    }
    return std::ranges::max(shares) > 0 ? shares : std::vector<float>();
}

void share_between_gpus(placement::Request& request, const llama_model_params& params) {
    std::vector<const Gpu*>& gpus = request.devices.gpus;
    gpus.resize(std::min<size_t>(gpus.size(), placement::max_gpus));
    if (params.main_gpu < 0 || params.main_gpu >= std::ssize(gpus)) {
        fail(Status::invalid_argument, "main_gpu must be below ", gpus.size(), ", the number of GPUs, not ",
             params.main_gpu);
    }
    if (params.split_mode == LLAMA_SPLIT_MODE_NONE) {
        gpus = {gpus[params.main_gpu]};
        return;
    }
    if (params.split_mode != LLAMA_SPLIT_MODE_LAYER && gpus.size() > 1) {
        log(LogLevel::warning, "tensors cannot be split between GPUs, so each gets whole layers");
    }
    request.wishes.main_gpu = params.main_gpu;
    request.wishes.shares = shares_of(params.tensor_split, gpus.size());
}

std::optional<gpu::CacheMode> cache_mode_of(const llama_model_params& params) {
    switch (id_of(params.expert_cache)) {
    case LLAMA_EXPERT_CACHE_ON: return gpu::CacheMode::background;
    case LLAMA_EXPERT_CACHE_OFF: return {};
    case LLAMA_EXPERT_CACHE_REPEATABLE: return gpu::CacheMode::repeatable;
    case LLAMA_EXPERT_CACHE_FROZEN: return gpu::CacheMode::frozen;
    default:
        fail(Status::invalid_argument, "expert_cache cannot be ", static_cast<int32_t>(id_of(params.expert_cache)));
    }
}

} // namespace

// What is out of range is the context's to refuse.
placement::Demand demand_of(const llama_context_params& params) {
    check_reserved(params);
    const auto within = [](int64_t value, int64_t low, int64_t high) {
        return static_cast<int>(std::clamp(value, low, high));
    };
    return {
        .n_ctx = within(params.n_ctx, 0, ContextOptions::max_tokens),
        .n_ubatch = within(params.n_ubatch != 0 ? params.n_ubatch : params.n_batch, 1, ContextOptions::max_micro_batch),
        .n_sequences = within(params.n_seq_max, 1, ContextOptions::max_sequences),
        .n_checkpoints = within(params.n_checkpoints, 0, MemoryOptions::max_checkpoints),
        .whole_windows = params.swa_full,
        .key_type = static_cast<Type>(id_of(params.type_k)),
        .value_type = static_cast<Type>(id_of(params.type_v)),
    };
}

placement::Request placement_request(const llama_model_params& params) {
    if (id_of(params.split_mode) > LLAMA_SPLIT_MODE_TENSOR) {
        fail(Status::invalid_argument, "split_mode cannot be ", static_cast<int32_t>(id_of(params.split_mode)));
    }
    const auto or_all = [](int32_t count) { return count < 0 ? placement::Wishes::all : count; };
    placement::Wishes wishes{
        .n_gpu_layers = or_all(params.n_gpu_layers),
        .n_host_expert_layers = or_all(params.n_cpu_moe),
        .context = demand_of(params.room_for ? *params.room_for : llama_context_default_params()),
        .expert_cache = cache_mode_of(params),
        .shortest_segment = params.stream_from < 0 ? std::nullopt : std::optional(params.stream_from),
    };
    wishes.context.all_logits = params.room_for_all_logits;
    wishes.context.drafts = params.room_for_nextn;
    if (params.vocab_only) return {find_devices("cpu")};

    // llama.cpp's programs ask for the CPU with a main_gpu of -1, too.
    const bool wants_gpu =
        wishes.n_gpu_layers > 0 && !(params.split_mode == LLAMA_SPLIT_MODE_NONE && params.main_gpu < 0);
    placement::Request request{find_devices(params.device ? params.device : "", wants_gpu), wishes};
    if (!request.devices.gpus.empty()) share_between_gpus(request, params);
    return request;
}

} // namespace llama::capi
