#include "backends/gpu/kernels/geometry.h"
#include "backends/gpu/kernels/twins.h"
#include "backends/gpu/scripter.h"

namespace llama::gpu {

uint tune(const char* name, uint usual); // TUNE

namespace {

// Of all the queries of a micro-batch, which bounds their scratch.
constexpr uint most_partial_results = 4096, most_parts = 128;

// The twin for heads up to a size, if there is one.
std::string_view attention_twin(const op::Attention& op, const Cache& cache) {
    if (op.queries.first_column % 4 != 0) return {};
    const uint size = std::max(cache.keys.size, cache.values.size);
    if (cache.keys.type != F16 || cache.values.type != F16 || op.bias.table || op.sparsity.chosen) return {};
    if (cache.keys.size % 8 != 0 || cache.values.size % 8 != 0) return {};
    return size <= 64 ? "attend_64" : size <= 128 ? "attend_128" : size <= 256 ? "attend_256" : "";
}

} // namespace

void write(const op::RopeAngles& op, Scripter& s) {
    s.launch_by_row("find_angles", op.frequencies.size(),
                    AngleArguments{s.batch, s.rows(op.out), s.send(op.frequencies), s.send(op.axes), op.magnitude});
}

void write(const op::RopeStore& op, Scripter& s) {
    const Cache& cache = s.pages.cache(op.cache);
    const auto jobs_for = [](Stored row) { return row.type == F16 ? round_up(row.size, 8u) / 2 : row.size / 32; };
    const StoreArguments arguments{s.batch,
                                   s.rows(op.queries),
                                   s.rows(op.keys),
                                   s.rows(op.new_values),
                                   s.rows(op.angles),
                                   s.rows(op.out),
                                   cache,
                                   op.pairs == RopePairs::adjacent,
                                   jobs_for(cache.keys),
                                   jobs_for(cache.values),
                                   static_cast<uint>(op.sharpening.period),
                                   op.sharpening.rate};
    const uint n_jobs =
        arguments.output.width + (op.keys ? cache.n_heads * (arguments.key_jobs + arguments.value_jobs) : 0);
    if (n_jobs > 0) s.launch_by_row("turn_and_store", n_jobs, arguments);
}

void write(const op::Attention& op, Scripter& s) {
    const Cache& cache = s.pages.cache(op.cache);
    const uint n_heads = op.queries.width / cache.keys.size, sharers = n_heads / cache.n_heads;
    AttentionArguments arguments{s.batch,
                                 s.rows(op.queries),
                                 s.rows(op.sparsity.chosen),
                                 s.rows(op.out),
                                 s.weights.floats(op.sinks),
                                 s.weights.floats(op.bias.table),
                                 s.send(op.bias.buckets),
                                 0,
                                 cache,
                                 sharers,
                                 1,
                                 static_cast<uint>(op.bias.reach()),
                                 static_cast<uint>(op.sparsity.size),
                                 op.scale,
                                 op.cap,
                                 false,
                                 cache.keys.type + 256 * cache.values.type};

    const std::string_view twin = s.traits.twins ? attention_twin(op, cache) : "";
    const uint n_queries = s.shape.longest_run * sharers;
    const uint bytes_for_warp = std::min(n_queries, warp_queries) * (cache.values.size + 2) * sizeof(float);
    arguments.splits_slots = !twin.empty() && n_queries <= 4 * warp_queries;
    const uint n_warps = arguments.splits_slots
                             ? std::min(tune("T_AWARPS", attention_warps), most_attention_bytes / bytes_for_warp)
                             : tune("T_PWARPS", 4);
    const uint n_tiles = divide_up(n_queries, twin.empty()             ? group_queries
                                              : arguments.splits_slots ? warp_queries
                                                                       : n_warps * warp_queries);

    // The slots are cut into parts where there would otherwise be too few groups to fill the device.
    const uint n_slots =
        cache.window > 0 ? std::min(s.shape.most_slots, cache.window + s.shape.longest_run) : s.shape.most_slots;
    const uint n_groups = n_tiles * cache.n_heads * s.shape.n_runs,
               wanted = s.traits.n_processors * (twin.empty() ? 4 : tune("T_AFILL", 1));
    const uint n_parts = n_slots <= (twin.empty() ? 128 : tune("T_ALONE", 256)) ? 1 : n_slots / 128;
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
