#include "runtime/context.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "runtime/draft_head.h"

namespace llama {
namespace {

constexpr int64_t poll_interval_us = 50'000;

// The default length is the model's own, if its GPUs have the room.
ContextOptions fitted_to(const Model& model, ContextOptions options) {
    if (options.n_ctx != 0) return options;
    const int own = context_length(model.sizes(), options);
    options.n_ctx = model.placement().longest_context(own, options.key_type, options.value_type, options.whole_windows);
    if (options.n_ctx < own) log(LogLevel::info, "n_ctx is ", options.n_ctx, ": the GPU has no room for ", own);
    return options;
}

} // namespace

Context::Context(const Model& model, const ContextOptions& options)
    : counters{now_us()}, model_(model), options_(fitted_to(model, options)),
      sizes_(with_options(model.sizes(), options_)), layers_(options.layers.value_or(LayerRange{0, sizes_.n_layer})),
      residence_(layers_.is_draft_head(sizes_) ? model.residence_of_draft_head() : model.residence()),
      n_ctx_(sizes_.n_ctx),
      n_ubatch_(checked_count("n_ubatch",
                              std::min({options.n_ubatch, ContextOptions::max_micro_batch, int64_t{n_ctx_}}), n_ctx_)),
      graph_(with_kv_types(model.graph(sizes_, layers_), options)), pages_(residence_.make_pages(graph_.memory)),
      executor_(residence_.compile(graph_, *pages_, n_ubatch_)), executor_rows_(n_ubatch_),
      memory_(*pages_, graph_, memory_options(options)), checker_(memory_, graph_, sizes_.n_vocab, n_ctx_),
      next_slots_(memory_.n_sequences()) {
    if ((sizes_.pooling == Pooling::rank) > (graph_.n_classes > 0)) {
        fail(Status::invalid_argument, "the model has no classifier, so it cannot rank");
    }
    set_threads(options.n_threads, options.n_threads_batch);
    if (layers_.is_draft_head(sizes_)) return;
    const int n_positions = graph().max_positions;
    if (n_positions > 0 && n_ctx_ / options.n_sequences > n_positions) {
        log(LogLevel::warning, "n_ctx is ", n_ctx_, ", but the model has positions for ", n_positions,
            " tokens, and no sequence can be longer");
    } else if (n_ctx_ / options.n_sequences > sizes_.n_ctx_train) {
        log(LogLevel::warning, "n_ctx is ", n_ctx_, ", but the model was trained on ", sizes_.n_ctx_train,
            " tokens and may falter beyond them");
    }
}

Context::~Context() = default;

void Context::set_threads(int for_single_tokens, int for_batches) {
    const auto pool_of = [](int size, std::shared_ptr<ThreadPool> old) {
        return old && old->size() == size && !old->lost_to_fork() ? old : std::make_shared<ThreadPool>(size);
    };
    auto single = pool_of(for_single_tokens > 0 ? for_single_tokens : usable_cores(), single_threads_);
    batch_threads_ = for_batches <= 0 || for_batches == single->size() ? single : pool_of(for_batches, batch_threads_);
    single_threads_ = std::move(single);
}

void Context::borrow_threads(const Context& other) {
    single_threads_ = other.single_threads_;
    batch_threads_ = other.batch_threads_;
}

void Context::set_adapters(std::vector<ScaledAdapter> adapters) {
    if (adapters == adapters_) return;
    rewrite_graph(adapters, draft_head_ != nullptr);
    adapters_ = std::move(adapters);
}

void Context::use_draft_head(bool on) {
    if (on == (draft_head_ != nullptr)) return;
    auto head = on ? std::make_unique<DraftHead>(model_, *this, options_) : nullptr;
    rewrite_graph(adapters_, on);
    draft_head_ = std::move(head);
}

void Context::rewrite_graph(std::span<const ScaledAdapter> adapters, bool for_draft_head) {
    std::unique_ptr<const Graph> graph;
    if (for_draft_head || !adapters.empty()) {
        graph = std::make_unique<const Graph>(
            with_adapters(for_draft_head ? emitting_all_tokens(graph_) : graph_, adapters));
    }
    auto weights = adapters.empty() ? nullptr : residence_.extend(*graph);
    executor_.reset();
    executor_ = (weights ? *weights : residence_).compile(graph ? *graph : graph_, *pages_, executor_rows_);
    adapted_weights_ = std::move(weights);
    rewritten_graph_ = std::move(graph);
}

void Context::decode(const Batch& batch) {
    run(batch, graph_.ops_of(Stage::decoder).empty() ? Stage::encoder : Stage::decoder);
}

void Context::encode(const Batch& batch) {
    if (graph_.n_encoder_ops == 0) fail(Status::invalid_argument, "the model has no encoder");
    run(batch, Stage::encoder);
}

void Context::encode_media(const media::Media& media, float* out) {
    if (single_threads_->lost_to_fork()) set_threads(n_threads(), n_threads_batch());
    poll(true);
    for (const media::Media::Stretch& stretch : media.stretches()) {
        const media::Rows& rows = media.vectors(stretch, runner_for(media.projector));
        if (out) out = std::ranges::copy(rows.values, out).out;
    }
}

media::Runner& Context::runner_for(const media::Projector& projector) {
    const Residence& residence = projector.residence();
    if (!runner_ || &runner_->threads() != batch_threads_.get())
        runner_.emplace(residence, batch_threads_, poll_between_ops_);
    return *runner_;
}

Lookahead Context::lookahead_at(int index) const {
    const media::Part* const part = media_rows_.part_at(index);
    return !causal ? Lookahead::everywhere : part ? part->lookahead : Lookahead::nowhere;
}

void Context::run(const Batch& batch, Stage stage) {
    const int64_t start = now_us();
    const std::span<const int32_t> positions = checker_.check(batch, stage);
    media_rows_.locate(batch, positions);
    if (media_rows_.empty()) runner_.reset();
    if (single_threads_->lost_to_fork()) set_threads(n_threads(), n_threads_batch());

    try {
        outputs_.begin(batch, request_for(stage));
        if (routes) routes->begin(batch);
        for (int begin = 0, end; begin < batch.n_tokens; begin = end) {
            end = end_of_micro_batch(batch, begin, stage);
            run_micro_batch(batch, begin, positions.subspan(begin, end - begin), stage);
        }
        outputs_.finish(batch);
        if (routes) routes->finish(batch, outputs_.tokens());
        for (int seq = 0; stage == Stage::decoder && seq < memory_.n_sequences(); ++seq) {
            if (checker_.n_added(seq) > 1) memory_.after_prompt(seq);
        }
    } catch (...) {
        outputs_.clear();
        throw;
    }

    Work& work = batch.n_tokens == 1 ? counters.single_tokens : counters.batches;
    work.tokens += batch.n_tokens;
    work.microseconds += now_us() - start;
}

Outputs::Request Context::request_for(Stage stage) const {
    const bool embeds = wants_embeddings || stage == Stage::encoder;
    const Pooling pooling = embeds ? sizes_.pooling : Pooling::none;
    const bool predicts = stage == Stage::decoder && graph_.n_classes == 0 && graph_.result;
    if (!embeds && !predicts) {
        fail(Status::invalid_argument, "this model ", graph_.n_classes > 0 ? "is a reranker" : "has no output head",
             ", and cannot predict tokens");
    }
    const bool has_result = pooling == Pooling::rank || (pooling == Pooling::none && predicts);
    return {has_result ? graph_.result.width : 0, embeds ? graph_.embedding_width : 0, pooling,
            stage == Stage::encoder};
}

// Tokens that several sequences share are computed for the first and copied to the rest, so they run apart from
// tokens that would see those copies. A run whose tokens all see each other is never cut, however long.
int Context::end_of_micro_batch(const Batch& batch, int begin, Stage stage) {
    const std::span<const int32_t> first = batch.sequences(begin);
    const bool whole_runs = keeps_runs_whole(stage, begin);
    const int most = whole_runs ? n_ubatch_ : n_segment();
    const int last = media_rows_.end_of(batch, begin);
    run_sequences_.clear();
    int end = begin;
    while (end < last && end - begin < most) {
        const std::span<const int32_t> sequences = batch.sequences(end);
        if (first.size() == 1 ? sequences.size() > 1 : !std::ranges::equal(sequences, first)) break;
        if (memory_.is_recurrent() && std::ranges::count(run_sequences_, sequences.front()) > 0) break;

        const int limit = whole_runs ? last : std::min(last, begin + most);
        int run_end = end + 1;
        while (run_end < limit && std::ranges::equal(batch.sequences(run_end), sequences)) ++run_end;
        if (end > begin && run_end - begin > most) break;
        run_sequences_.push_back(sequences.front());
        end = run_end;
    }
    return end;
}

void Context::run_micro_batch(const Batch& batch, int begin, std::span<const int32_t> positions, Stage stage) {
    poll(true);
    model_.check_source();
    const int n_rows = static_cast<int>(positions.size());
    const int n_uncut = keeps_runs_whole(stage, begin) ? n_rows : std::min(n_rows, n_ubatch_);
    if (!executor_ || n_uncut > executor_rows_) {
        const int rows = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(n_uncut)), n_ubatch_, n_ctx_);
        executor_.reset();
        executor_ = (adapted_weights_ ? *adapted_weights_ : residence_)
                        .compile(rewritten_graph_ ? *rewritten_graph_ : graph_, *pages_, rows);
        executor_rows_ = rows;
    }
    const Outputs::Places places = outputs_.places(begin, begin + n_rows);
    const int32_t* tokens = batch.tokens ? batch.tokens + begin : nullptr;
    const float* vectors = batch.vectors ? batch.vectors + static_cast<size_t>(begin) * graph_.input_width : nullptr;
    if (media_rows_.part_at(begin)) {
        tokens = nullptr;
        vectors = media_rows_.vectors_at(begin, runner_for(batch.media.front().media->projector));
    }

    find_runs(batch, begin, n_rows, stage);
    MicroBatch micro_batch{
        .positions = positions,
        .tokens = tokens,
        .vectors = vectors,
        .runs = runs_,
        .outputs = places.rows,
        .result = places.results,
        .threads = n_rows == 1 ? *single_threads_ : *batch_threads_,
        .poll = poll_between_ops_,
        .observe = input_observer(),
        .observe_routes = routes ? [this](auto&&... seen) { routes->add(seen...); } : RouteObserver(),
        .profile = profile ? &*profile : nullptr,
        .stage = stage,
        .embeddings = draft_head_ ? draft_head_->prepare(n_rows) : places.embeddings,
        .segments = segments_of(tokens),
    };
    micro_batch.traffic = &counters.traffic;
    for (size_t axis = 0; batch.has_axes && axis < micro_batch.axes.size(); ++axis) {
        micro_batch.axes[axis] = batch.positions + axis * batch.n_tokens + begin;
    }
    std::span<const int32_t> lags;
    if (has_axes() && !batch.has_axes) lags = media_rows_.place_on_axes(micro_batch, begin, run_sequences_, memory_);
    stage == Stage::encoder ? encode_runs(micro_batch) : decode_runs(micro_batch, lags);

    const std::span<const int32_t> sequences = batch.sequences(begin);
    for (const int32_t other : sequences.subspan(1)) memory_.replace(other, memory_[sequences.front()]);
    ++counters.replays;
    if (draft_head_) show_to_draft_head(micro_batch, places.embeddings);
}

InputObserver Context::input_observer() {
    const bool guesses = routes && routes->guesses();
    if (!statistics_ && !guesses) return observe;
    return [this, guesses](const op::MatMul& op, int expert, const float* input) {
        if (statistics_) statistics_->add(op, expert, input);
        if (guesses) routes->guess(op, input);
    };
}

// The head has taken the place of the embeddings, so those that are wanted come from it.
void Context::show_to_draft_head(const MicroBatch& micro_batch, float* embeddings) {
    draft_head_->read(micro_batch, run_sequences_);
    if (!embeddings) return;
    for (const int row : micro_batch.outputs)
        embeddings = std::ranges::copy(draft_head_->hidden_state(row), embeddings).out;
}

void Context::find_runs(const Batch& batch, int begin, int n_rows, Stage stage) {
    runs_.clear();
    run_sequences_.clear();
    for (int row = 0; row < n_rows; ++row) {
        const int32_t seq = batch.sequences(begin + row).front();
        if (runs_.empty() || run_sequences_.back() != seq) {
            run_sequences_.push_back(seq);
            runs_.push_back({.first_row = row, .n_rows = 0, .first_slot = 0, .lookahead = lookahead_at(begin)});
            next_slots_[seq] = stage == Stage::encoder ? 0 : memory_[seq].length();
        }
        ++runs_.back().n_rows;
    }
    for (size_t i = 0; i < runs_.size(); ++i) {
        runs_[i].first_slot = next_slots_[run_sequences_[i]];
        next_slots_[run_sequences_[i]] += runs_[i].n_rows;
    }
}

void Context::encode_runs(const MicroBatch& micro_batch) {
    const auto release = [this] {
        for (const int32_t seq : run_sequences_) memory_.reserve_encoded(seq, 0);
    };
    try {
        for (size_t i = 0; i < runs_.size(); ++i) {
            memory_.reserve_encoded(run_sequences_[i], runs_[i].n_rows);
            memory_.show_pages(run_sequences_[i], runs_[i]);
        }
        executor_->run(micro_batch);
    } catch (...) {
        release();
        throw;
    }
    if (graph_.ops_of(Stage::decoder).empty()) release();
}

// Sequences grow only once the graph has run, so a failure has nothing to undo but recurrent states. Those are copied
// first, unless each takes a single step: then the copy would be a large part of the work, and nothing may abort it.
void Context::decode_runs(const MicroBatch& micro_batch, std::span<const int32_t> lags) {
    const bool single_steps = runs_.size() == micro_batch.positions.size();
    if (single_steps && memory_.is_recurrent()) next_poll_us_ = std::numeric_limits<int64_t>::max();
    bool has_begun = false;
    try {
        for (size_t i = 0; i < runs_.size(); ++i) {
            if (!single_steps) memory_.before_run(run_sequences_[i], runs_[i].n_rows);
            memory_.reserve(run_sequences_[i], runs_[i]);
        }
        for (size_t i = 0; i < runs_.size(); ++i) memory_.show_pages(run_sequences_[i], runs_[i]);
        has_begun = true;
        executor_->run(micro_batch);
    } catch (...) {
        for (const int32_t seq : run_sequences_) {
            if (has_begun && memory_.is_recurrent()) memory_.fall_back(seq);
            memory_.after_run(seq);
        }
        throw;
    }
    for (size_t i = 0; i < runs_.size(); ++i) {
        const auto own = [&](auto all) { return all.empty() ? all : all.subspan(runs_[i].first_row, runs_[i].n_rows); };
        memory_.commit(run_sequences_[i], own(micro_batch.positions), own(lags));
        memory_.after_run(run_sequences_[i]);
    }
}

// The second text of a pair is what follows a run's first separator.
const int32_t* Context::segments_of(const int32_t* tokens) {
    if (!tokens || graph_.separator < 0) return nullptr;
    segments_.clear();
    for (const Run& run : runs_) {
        const int32_t *const begin = tokens + run.first_row, *const end = begin + run.n_rows;
        const int32_t* const separator = std::find(begin, end, graph_.separator);
        for (const int32_t* token = begin; token != end; ++token) segments_.push_back(token > separator);
    }
    return segments_.data();
}

void Context::poll(bool at_once) {
    if (!should_abort || (!at_once && now_us() < next_poll_us_)) return;
    if (should_abort()) fail(Status::aborted, "decoding was aborted");
    next_poll_us_ = now_us() + poll_interval_us;
}

} // namespace llama
