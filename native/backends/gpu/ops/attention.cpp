#include "backends/gpu/kernels/geometry.h"
#include "backends/gpu/kernels/twins.h"
#include "backends/gpu/scripter.h"

namespace llama::gpu {

namespace {

// Of all the queries of a micro-batch, which bounds their scratch.
constexpr uint most_partial_results = 4096, most_parts = 128;

// The keys' dimensions that a processor may have to read in a fused step.
constexpr size_t most_step_elements = 1024 * 128;

// The twin for heads up to a size, if there is one.
std::string_view attention_twin(const op::Attention& op, const Cache& cache) {
    if (op.queries.first_column % 4 != 0) return {};
    const uint size = std::max(cache.keys.size, cache.values.size);
    if (cache.keys.type != F16 || cache.values.type != F16 || op.bias.table || op.sparsity.chosen) return {};
    if (cache.keys.size % 8 != 0 || cache.values.size % 8 != 0) return {};
    return size <= 64 ? "attend_64" : size <= 128 ? "attend_128" : size <= 256 ? "attend_256" : "";
}

std::string_view step_twin(uint size) {
    return size == 64 ? "step_64" : size == 128 ? "step_128" : size == 256 ? "step_256" : "";
}

// The most that any token sees.
uint count_slots(const Cache& cache, const Shape& shape) {
    return cache.window > 0 ? std::min(shape.most_slots, cache.window + shape.longest_run - 1) : shape.most_slots;
}

StoreArguments arguments_of(const op::RopeStore& op, Scripter& s) {
    const Cache& cache = s.pages.cache(op.cache);
    const auto jobs_for = [](Stored row) { return row.type == F16 ? round_up(row.size, 8u) / 2 : row.size / 32; };
    return {.batch = s.batch,
            .queries = s.rows(op.queries),
            .keys = s.rows(op.keys),
            .values = s.rows(op.new_values),
            .angles = s.rows(op.angles),
            .output = s.rows(op.out),
            .cache = cache,
            .adjacent = op.pairs == RopePairs::adjacent,
            .key_jobs = jobs_for(cache.keys),
            .value_jobs = jobs_for(cache.values),
            .sharpening_period = static_cast<uint>(op.sharpening.period),
            .sharpening_rate = op.sharpening.rate};
}

AttentionArguments arguments_of(const op::Attention& op, Scripter& s) {
    const Cache& cache = s.pages.cache(op.cache);
    return {.batch = s.batch,
            .queries = s.rows(op.queries),
            .chosen = s.rows(op.sparsity.chosen),
            .output = s.rows(op.out),
            .sinks = s.weights.floats(op.sinks),
            .bias = s.weights.floats(op.bias.table),
            .buckets = s.send(op.bias.buckets),
            .parts = 0,
            .cache = cache,
            .sharers = op.queries.width / cache.keys.size / cache.n_heads,
            .n_parts = 1,
            .reach = static_cast<uint>(op.bias.reach()),
            .block_size = static_cast<uint>(op.sparsity.size),
            .scale = op.scale,
            .cap = op.cap,
            .splits_slots = false,
            .variant = cache.keys.type + 256 * cache.values.type};
}

void write_step(const Fusions::Step& step, Scripter& s) {
    const auto norm_of = [&](const op::Norm* norm) {
        return norm ? InputNorm{s.weights.floats(norm->gain), norm->epsilon, static_cast<uint>(norm->size)}
                    : InputNorm{};
    };
    StepArguments arguments{arguments_of(*step.store, s), arguments_of(*step.attention, s), norm_of(step.query_norm),
                            norm_of(step.key_norm)};
    arguments.store.queries = s.rows(step.queries());
    arguments.store.keys = s.rows(step.keys());
    const Cache& cache = arguments.store.cache;
    s.launch(step_twin(cache.keys.size), {arguments.attention.sharers, cache.n_heads, s.n_rows}, arguments).threads =
        32 * step_warps;
}

} // namespace

// Each query head reads its keys for itself, so it pays only while launches cost more than reading.
const Fusions::Step* fused_step(const Scripter& s) {
    const Fusions::Step* const step = s.program.fusions.step_with(s.index);
    if (!step || !s.shape.single_steps || !s.may_fuse(step->first, step->last)) return nullptr;
    const op::RopeStore& store = *step->store;
    const Cache& cache = s.pages.cache(store.cache);
    const bool suits = !attention_twin(*step->attention, cache).empty() && !step_twin(cache.keys.size).empty() &&
                       cache.values.size == cache.keys.size && !cache.encoded && store.sharpening.rate == 0 &&
                       store.angles.width % 16 == 0;
    const bool aligned = std::ranges::all_of(std::array{step->queries(), step->keys(), store.new_values, store.angles},
                                             [](Value value) { return value.first_column % 4 == 0; });
    const uint n_waves = divide_up<uint>(s.n_rows * store.out.width / cache.keys.size, s.traits.n_processors);
    const bool pays = size_t{n_waves} * count_slots(cache, s.shape) * cache.keys.size <= most_step_elements;
    return suits && aligned && pays ? step : nullptr;
}

void write(const op::RopeAngles& op, Scripter& s) {
    s.launch_by_row("find_angles", op.frequencies.size(),
                    AngleArguments{s.batch, s.rows(op.out), s.send(op.frequencies), s.send(op.axes), op.magnitude});
}

void write(const op::RopeStore& op, Scripter& s) {
    if (fused_step(s)) return;
    const StoreArguments arguments = arguments_of(op, s);
    const uint n_jobs =
        arguments.output.width + (op.keys ? arguments.cache.n_heads * (arguments.key_jobs + arguments.value_jobs) : 0);
    if (n_jobs > 0) s.launch_by_row("turn_and_store", n_jobs, arguments);
}

void write(const op::Attention& op, Scripter& s) {
    if (const Fusions::Step* const step = fused_step(s)) return write_step(*step, s);
    AttentionArguments arguments = arguments_of(op, s);
    const Cache& cache = arguments.cache;
    const uint sharers = arguments.sharers, n_heads = sharers * cache.n_heads;

    const std::string_view twin = s.traits.twins ? attention_twin(op, cache) : "";
    const uint n_queries = s.shape.longest_run * sharers;
    const uint bytes_for_warp = std::min(n_queries, warp_queries) * (cache.values.size + 2) * sizeof(float);
    arguments.splits_slots = !twin.empty() && n_queries <= 4 * warp_queries;
    const uint n_warps = arguments.splits_slots ? std::min(attention_warps, most_attention_bytes / bytes_for_warp) : 4;
    const uint n_tiles = divide_up(n_queries, twin.empty()             ? group_queries
                                              : arguments.splits_slots ? warp_queries
                                                                       : n_warps * warp_queries);

    // The slots are cut into parts where there would otherwise be too few groups to fill the device.
    const uint n_slots = count_slots(cache, s.shape);
    const uint n_groups = n_tiles * cache.n_heads * s.shape.n_runs,
               wanted = s.traits.n_processors * (twin.empty() ? 4 : 1);
    const uint n_parts = n_slots <= (twin.empty() ? 128 : 256) ? 1 : n_slots / 128;
    arguments.n_parts =
        std::max(std::min({n_parts, wanted / n_groups, most_partial_results / (s.n_rows * n_heads), most_parts}), 1u);
    if (arguments.n_parts > 1) {
        arguments.parts = s.scratch(sizeof(float) * s.n_rows * n_heads * arguments.n_parts * (cache.values.size + 2));
    }

    const Groups groups{n_tiles * arguments.n_parts, cache.n_heads, s.shape.n_runs};
    if (twin.empty()) {
        s.launch("attend", groups, arguments, arguments.variant);
    } else {
        Launch& launch = s.launch(twin, groups, arguments);
        launch.threads = 32 * n_warps;
        launch.shared_bytes = arguments.splits_slots ? n_warps * bytes_for_warp : 0;
    }
    if (arguments.n_parts > 1) s.launch("merge_parts", {n_heads, s.n_rows, 1}, arguments);
}

size_t scratch_for(const op::Attention&, const KvShape& cache) {
    return sizeof(float) * most_partial_results * (cache.value_size + 2);
}

} // namespace llama::gpu
