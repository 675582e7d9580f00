#include "model/outline.h"

#include "backends/placement/footprint.h"
#include "backends/placement/workload.h"
#include "backends/rehearsal.h"
#include "base/machine.h"
#include "capi/file_handles.h"
#include "capi/placement_request.h"
#include "gguf/header.h"
#include "runtime/options.h"

using namespace llama;
using namespace llama::capi;

struct llama_outline : Handle<llama_outline> {
    static constexpr char kind[] = "outline";
    explicit llama_outline(gguf::File header) : outline(std::move(header)) {}

    Outline outline;
    placement::Demand context;
    std::optional<placement::Plan> plan; // for the types that the tensors now have
};

namespace {

// A copy that does not keep the file mapped.
gguf::File without_data(const gguf::File& file) {
    gguf::File header;
    header.metadata = file.metadata;
    for (const gguf::TensorInfo& tensor : file.tensors())
        header.add_tensor({tensor.name, tensor.type, tensor.n_dims, tensor.shape});
    return header;
}

void check_tokens(int32_t n_tokens, int32_t depth, int64_t most_at_once) {
    if (n_tokens < 1 || n_tokens > most_at_once || depth < 0 ||
        int64_t{depth} + n_tokens > ContextOptions::max_tokens) {
        fail(Status::invalid_argument, "there cannot be ", n_tokens, " tokens after ", depth);
    }
}

llama_plan_part part_of(const placement::Plan::Part& part, const placement::Footprint& footprint) {
    llama_plan_part out{};
    out.weight_bytes = footprint.weights;
    out.table_bytes = footprint.tables;
    out.borrowed_bytes = footprint.borrowed;
    out.context_bytes = footprint.context;
    out.scratch_bytes = footprint.scratch;
    out.n_layers = part.n_layers;
    out.n_cached_experts = part.hosted.hosting.n_slots;
    out.n_segment = part.hosted.hosting.longest_segment;
    return out;
}

} // namespace

llama_status llama_gguf_read_header(const void* start, size_t size, const char* name, llama_gguf** out) {
    return guard_status([&] {
        *not_null(out, "out") = nullptr;
        const std::span bytes(static_cast<const std::byte*>(not_null(start, "start")), size);
        if (auto header = gguf::read_header(bytes, not_null(name, "name"))) *out = new llama_gguf(std::move(*header));
    });
}

llama_outline* llama_outline_init(const llama_gguf* header) {
    return guard_pointer([&] { return new llama_outline(without_data(live(header).file)); });
}

llama_outline* llama_outline_init_from_config(const llama_gguf* config) {
    return guard_pointer([&] { return new llama_outline(Outline::header_of_checkpoint(live(config).file.metadata)); });
}

void llama_outline_free(llama_outline* outline) { destroy(outline); }

llama_status llama_outline_get_sizes(const llama_outline* outline, llama_outline_sizes* out) {
    return guard_status([&] {
        const Outline& model = live(outline).outline;
        *not_null(out, "out") = {};
        out->architecture = model.architecture().c_str();
        out->n_params = model.n_params();
        out->n_active_params = model.n_active_params();
        out->n_vocab = model.sizes().n_vocab;
        out->n_ctx_train = model.sizes().n_ctx_train;
        out->n_layers = model.sizes().n_layer;
        out->n_experts = model.sizes().n_expert;
    });
}

int64_t llama_outline_set_mix(llama_outline* outline, llama_ftype ftype) {
    return guard(int64_t{-1}, [&] {
        live(outline).plan.reset();
        outline->outline.use_mix(id_of(ftype) == LLAMA_FTYPE_GUESSED ? nullptr : &mix_for(id_of(ftype)));
        return static_cast<int64_t>(outline->outline.tensor_bytes());
    });
}

int64_t llama_outline_set_type(llama_outline* outline, llama_type type) {
    return guard(int64_t{-1}, [&] {
        live(outline).plan.reset();
        const TypeInfo* const known = find_type(id_of(type));
        if (!known || !known->decode) fail(Status::invalid_argument, "weights cannot have the type ", id_of(type));
        const Mix mix{LLAMA_FTYPE_GUESSED, known->name, known->type, known->type};
        outline->outline.use_mix(&mix, true);
        return static_cast<int64_t>(outline->outline.tensor_bytes());
    });
}

llama_status llama_outline_plan(llama_outline* outline, const llama_context_params* context, const llama_device* gpus,
                                int32_t n_gpus, llama_plan_part* parts) {
    return guard_status([&] {
        const Outline& model = live(outline).outline;
        not_null(parts, "parts");
        if (n_gpus < 0 || n_gpus > placement::max_gpus) {
            fail(Status::invalid_argument, "n_gpus must be 0 to ", placement::max_gpus, ", not ", n_gpus);
        }
        placement::Wishes wishes{.context = demand_of(*not_null(context, "context")),
                                 .expert_cache = gpu::CacheMode::background,
                                 .shortest_segment = 0};
        wishes.context.settle_length(model.sizes().n_ctx_train);
        std::vector<size_t> room;
        for (const llama_device& gpu : std::span(n_gpus > 0 ? not_null(gpus, "gpus") : gpus, n_gpus)) {
            room.push_back(placement::room_in(gpu.total_bytes, gpu.free_bytes));
            if (id_of(gpu.kind) == LLAMA_DEVICE_KIND_INTEGRATED) wishes.forgo_hosting();
        }
        const placement::Plan& plan = outline->plan.emplace(placement::make_plan(model.graph(), room, wishes));
        outline->context = wishes.context;
        const auto footprints = placement::footprints_of(model.graph(), plan, wishes.context);
        std::ranges::transform(plan.parts, footprints, parts, part_of);
    });
}

int32_t llama_outline_count_work(const llama_outline* outline, int32_t n_tokens, int32_t depth, llama_work* work,
                                 int32_t capacity) {
    return guard(-1, [&] {
        if (!live(outline).plan) fail(Status::invalid_argument, "there is no plan: call llama_outline_plan first");
        check_tokens(n_tokens, depth, ContextOptions::max_tokens);
        const auto all = count_work(outline->outline.graph(), *outline->plan, outline->context, n_tokens, depth);
        for (int i = 0; i < std::min<int64_t>(capacity, std::ssize(all)); ++i) {
            const auto& [site, kind, type, hosted, calls, bytes, multiply_adds, values] = all[i];
            not_null(work, "work")[i] = {site,
                                         static_cast<llama_work_kind>(kind),
                                         static_cast<llama_type>(type),
                                         hosted,
                                         calls,
                                         bytes,
                                         multiply_adds,
                                         values,
                                         {}};
        }
        return static_cast<int32_t>(all.size());
    });
}

llama_status llama_outline_time(llama_outline* outline, const char* device, int32_t n_threads, int32_t n_tokens,
                                int32_t depth, double* seconds, int32_t n_repeats) {
    return guard_status([&] {
        Outline& model = live(outline).outline;
        not_null(seconds, "seconds");
        check_tokens(n_tokens, depth, ContextOptions::max_micro_batch);
        if (n_repeats < 1) fail(Status::invalid_argument, "n_repeats must be at least 1, not ", n_repeats);
        if (n_threads > ThreadPool::max_threads) {
            fail(Status::invalid_argument, "the limit is ", ThreadPool::max_threads, " threads, not ", n_threads);
        }
        ThreadPool threads(n_threads > 0 ? n_threads : usable_cores());
        const Rehearsal batch{n_tokens, depth, n_repeats};
        std::ranges::copy(rehearse(model.graph(), model.weights(), not_null(device, "device"), threads, batch),
                          seconds);
    });
}
