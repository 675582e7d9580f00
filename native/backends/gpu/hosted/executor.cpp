#include "backends/gpu/hosted/executor.h"

#include <chrono>
#include <utility>

namespace llama::gpu {
namespace {

// Fewer tokens of one sequence are a step with its guesses.
constexpr int shortest_prompt = 16;

size_t find_narrowing(const Graph& graph) {
    const auto narrows = [](const Op& op) { return std::holds_alternative<op::KeepOutputs>(op); };
    return std::ranges::find_if(graph.ops, narrows) - graph.ops.begin();
}

} // namespace

// A leg of a batch that the host has a share in.
class HostingExecutor::SharedLeg final : public Detour {
public:
    explicit SharedLeg(const HostingExecutor& owner) : owner_(owner) {}

    std::optional<size_t> after = {};  // the block whose results it takes from the host
    bool fills_misses = false;         // and not all of them
    std::optional<size_t> before = {}; // the block whose inputs it hands over
    bool fetches = false;

    uint64_t key() const override {
        return 1 + 2 * after.has_value() + 4 * fills_misses + 8 * before.has_value() + 16 * fetches;
    }
    const Weights& weights() const override { return owner_.cached_; }

    void open(Scripter& s) const override {
        if (!after) return;
        const HostedBlock& block = owner_.blocks_[*after];
        for (const Value value : block.outputs) {
            const Rows from = owner_.host_.rows(*after, value), to = s.rows(value);
            if (fills_misses) {
                s.launch_by_row("fill_misses", to.width,
                                MissArguments{send(owner_.slots_, block.experts, s), from, to});
            } else {
                s.copy_rows(from, to);
            }
        }
    }

    // Adapters have all their experts on the device.
    void multiply(const op::MatMul& op, Scripter& s) const override {
        if (!owner_.hosted_.matrices.contains(op.products.front().linear.weight)) return write(op, s);
        op::MatMul own = op;
        own.experts = s.name(send(owner_.slots_, op.experts, s));
        write(own, s);
        if (!fetches) return;

        own.experts = s.name(send(owner_.fetched_, op.experts, s));
        for (auto& [linear, gate, out] : own.products) {
            for (const Weight** const weight : {&linear.weight, &linear.bias, &gate.weight, &gate.bias}) {
                if (*weight) *weight = &owner_.aliases_.at(*weight);
            }
        }
        s.release_scratch();
        write(own, s);
    }

    void close(Scripter& s) const override {
        if (!before) return;
        for (const Value value : owner_.blocks_[*before].inputs) {
            const Rows from = s.rows(value), to = owner_.host_.rows(*before, value);
            // Whole cells cross the link in fewer writes.
            if (s.n_rows == 1 && from.data % 16 == 0) {
                s.add(make_copy(from.data, to.data, sizeof(float) * from.width));
            } else {
                s.copy_rows(from, to);
            }
        }
    }

private:
    static Rows send(const std::vector<float>& choices, Value experts, Scripter& s) {
        return s.send_rows(experts.width, [&choices](const MicroBatch&) { return choices.data(); });
    }

    const HostingExecutor& owner_;
};

// One piece's way through one block and the ops around it.
class HostingExecutor::StreamedLeg final : public Detour {
public:
    // Values that are carried, from the last leg and to the next, wait so many bytes into the stream's room for them.
    StreamedLeg(const HostingExecutor& owner, size_t block, bool resumes, bool pauses, size_t offset)
        : owner_(owner), block_(block), resumes_(resumes), pauses_(pauses), offset_(offset) {}

    uint64_t key() const override { return 32 * (offset_ + 1) + 2 * resumes_ + 4 * pauses_; }
    const Weights& weights() const override { return owner_.streamed_; }

    void open(Scripter& s) const override {
        if (resumes_) for_each_carried(block_, s, [&](Rows own, Rows kept) { s.copy_rows(kept, own); });
    }

    void multiply(const op::MatMul& op, Scripter& s) const override {
        const HostedBlock& block = owner_.blocks_[block_];
        write(op, s);
        if (!owner_.is_cached(block) || s.index + 1 != block.end) return;
        s.fetch_rows(s.rows(block.experts),
                     [&block, &cache = *owner_.hosted_.cache](const MicroBatch&, std::span<const float> experts) {
                         cache.seed(block, experts);
                     });
    }

    void close(Scripter& s) const override {
        if (pauses_) for_each_carried(block_ + 1, s, [&](Rows own, Rows kept) { s.copy_rows(own, kept); });
    }

private:
    void for_each_carried(size_t block, Scripter& s, const std::function<void(Rows, Rows)>& move) const {
        Address next = owner_.hosted_.stream->carried().address() + offset_;
        for (const Value value : owner_.blocks_[block].carried) {
            const uint width = value.width;
            move(s.rows(value), {next, width, width});
            next += sizeof(float) * s.n_rows * width;
        }
    }

    const HostingExecutor& owner_;
    const size_t block_;
    const bool resumes_, pauses_;
    const size_t offset_;
};

HostingExecutor::HostingExecutor(Heap& heap, const Graph& graph, const Weights& resident, const Residence& host,
                                 HostedWeights& hosted, DevicePages& pages, int max_tokens)
    : hosted_(hosted), device_(heap, graph, resident, pages, max_tokens),
      blocks_(find_blocks(device_.graph(), hosted.matrices)), narrowing_(find_narrowing(graph)),
      carried_bytes_(carried_bytes(blocks_)), host_(heap, host, device_.graph(), blocks_, max_tokens),
      cached_(&resident), streamed_(&resident), cutter_(graph, max_tokens) {
    for (size_t i = 0; i < blocks_.size(); ++i) {
        if (is_cached(blocks_[i])) hosted.cache->lend(blocks_[i], cached_);
        if (is_cached(blocks_[i]) && hosted.fetches) lend_pinned(blocks_[i], resident);
        if (hosted.stream) hosted.stream->lend(blocks_[i], i, streamed_);
    }
}

void HostingExecutor::lend_pinned(const HostedBlock& block, const Weights& resident) {
    const auto alias_of = [this](const Weight* weight) { return &(aliases_[weight] = *weight); };
    for (const Linear& linear : block.linears) {
        cached_.lend_matrix(alias_of(linear.weight), hosted_.packed.at(linear.weight).address());
        if (linear.bias) cached_.lend_floats(alias_of(linear.bias), resident.floats(linear.bias));
    }
}

void HostingExecutor::run(const MicroBatch& batch) {
    WeightTraffic uncounted;
    WeightTraffic& traffic = batch.traffic ? *batch.traffic : uncounted;
    const Range range = range_of(batch);
    const std::span<const MicroBatch> pieces = cutter_.cut(batch);
    if (batch.profile || batch.observe || range.first_block == range.end_block) {
        for (const MicroBatch& piece : pieces) share_op_by_op(piece, range);
        return;
    }

    const size_t n_rows = over(batch, blocks_[range.first_block].begin, range.end).n_first_rows();
    const bool streams = hosted_.stream && std::cmp_greater_equal(n_rows, hosted_.shortest_segment);
    const bool is_prompt =
        streams || std::ranges::any_of(batch.runs, [](const Run& run) { return run.n_rows >= shortest_prompt; });
    if (streams && batch.positions.size() * carried_bytes_ <= hosted_.stream->carried().size()) {
        stream(pieces, range, traffic);
    } else {
        for (const MicroBatch& piece : pieces)
            streams ? stream({&piece, 1}, range, traffic) : share(piece, range, is_prompt, traffic);
    }
    if (hosted_.cache && range.end_block == blocks_.size()) hosted_.cache->end_step(is_prompt, traffic);
}

HostingExecutor::Range HostingExecutor::range_of(const MicroBatch& batch) const {
    const std::span<const Op> ops = batch.ops_of(device_.graph());
    const size_t begin = ops.data() - device_.graph().ops.data(), end = begin + ops.size();
    const auto first_from = [&](size_t op) -> size_t {
        return std::ranges::lower_bound(blocks_, op, {}, &HostedBlock::begin) - blocks_.begin();
    };
    return {begin, end, first_from(begin), first_from(end)};
}

MicroBatch HostingExecutor::over(MicroBatch batch, size_t begin, size_t end) const {
    batch.stretch = {begin, end, begin > narrowing_};
    return batch;
}

void HostingExecutor::run_leg(const MicroBatch& leg, const Detour& detour) {
    if (leg.n_first_rows() == 0) return;
    device_.start(leg, &detour);
    device_.finish(leg);
}

void HostingExecutor::share(const MicroBatch& batch, const Range& range, bool is_prompt, WeightTraffic& traffic) {
    std::optional<ExpertCache::Reader> reader;
    if (hosted_.cache) reader.emplace(*hosted_.cache);
    SharedLeg leg(*this);
    size_t next = range.begin;
    for (size_t i = range.first_block; i < range.end_block; ++i) {
        const HostedBlock& block = blocks_[i];
        leg.before = i;
        run_leg(over(batch, next, block.begin), leg);
        const size_t n_rows = over(batch, block.begin, block.end).n_first_rows();
        if (n_rows == 0) return;

        size_t n_hits = 0, n_fetched = 0;
        if (is_cached(block)) {
            const std::span experts(host_.floats(i, block.experts), n_rows * block.experts.width);
            slots_.resize(experts.size());
            n_hits = reader->find(block, experts, is_prompt, slots_.data(), traffic);
            for (size_t choice = 0; choice < experts.size(); ++choice) {
                if (slots_[choice] >= 0) experts[choice] = -1;
            }
            missed_.clear();
            if (hosted_.fetches && !is_prompt) n_fetched = choose_fetches(experts);
            traffic.fetched_bytes += n_fetched * (block.bytes() / block.n_experts());
        }
        const bool has_misses = n_hits == 0 || n_hits < slots_.size();
        if (has_misses) share_block(batch, i, n_hits > 0, n_fetched > 0);
        next = has_misses ? block.end : block.begin;
        leg.after = has_misses ? std::optional(i) : std::nullopt;
        leg.fills_misses = has_misses && is_cached(block);
    }
    leg.before = {};
    run_leg(over(batch, next, range.end), leg);
}

// Takes them from the host's `experts`, which keeps at least one. Returns how many.
size_t HostingExecutor::choose_fetches(std::span<float> experts) {
    for (const float expert : experts) {
        if (expert >= 0 && std::ranges::count(missed_, expert) == 0) missed_.push_back(expert);
    }
    const auto chosen = std::span(missed_).first(fetch_share_.of(missed_.size()));
    fetched_.assign(experts.size(), -1);
    for (size_t choice = 0; choice < experts.size(); ++choice) {
        if (std::ranges::count(chosen, experts[choice]) == 0) continue;
        fetched_[choice] = std::exchange(experts[choice], -1);
        slots_[choice] = -2;
    }
    return chosen.size();
}

void HostingExecutor::share_block(const MicroBatch& batch, size_t index, bool has_hits, bool has_fetches) {
    using Clock = std::chrono::steady_clock;
    using Seconds = std::chrono::duration<double>;
    const MicroBatch own = over(batch, blocks_[index].begin, blocks_[index].end);
    if (!has_hits && !has_fetches) return host_.run(index, own, own.stretch->narrowed);

    SharedLeg leg(*this);
    leg.fetches = has_fetches;
    device_.start(own, &leg);
    const Clock::time_point start = Clock::now();
    try {
        host_.run(index, own, own.stretch->narrowed);
    } catch (...) {
        device_.finish(own);
        throw;
    }
    const Clock::time_point end = Clock::now();
    device_.finish(own);
    // A lone miss was never the device's to take.
    if (missed_.size() > 1) fetch_share_.note(Seconds(end - start).count(), Seconds(Clock::now() - end).count());
}

// Each op must be seen whole, so the host runs all of every block.
void HostingExecutor::share_op_by_op(const MicroBatch& batch, const Range& range) {
    size_t next = range.begin;
    for (size_t i = range.first_block; i < range.end_block; ++i) {
        const HostedBlock& block = blocks_[i];
        device_.run(over(batch, next, block.begin));
        SharedLeg there(*this), back(*this);
        there.before = back.after = i;
        const MicroBatch start = over(batch, block.begin, block.begin);
        if (start.n_first_rows() == 0) return;
        run_leg(start, there);
        share_block(batch, i, false);
        run_leg(over(batch, block.end, block.end), back);
        next = block.end;
    }
    device_.run(over(batch, next, range.end));
}

// Uploads that a failure leaves behind do no harm: those of the next turn come after them.
void HostingExecutor::stream(std::span<const MicroBatch> pieces, const Range& range, WeightTraffic& traffic) {
    WeightStream& stream = *hosted_.stream;
    const std::unique_lock turn = stream.take_turn();
    const bool has_outputs = std::ranges::any_of(pieces, [](const MicroBatch& one) { return !one.outputs.empty(); });
    std::vector<std::future<void>> arrivals(range.end_block);
    const auto order = [&](size_t i) {
        if (i >= range.end_block || (blocks_[i].begin > narrowing_ && !has_outputs)) return;
        arrivals[i] = stream.upload(blocks_[i], i);
        traffic.streamed_bytes += blocks_[i].bytes();
    };

    order(range.first_block);
    for (size_t i = range.first_block; i < range.end_block; ++i) {
        order(i + 1);
        if (arrivals[i].valid()) arrivals[i].get();
        const bool is_first = i == range.first_block, is_last = i + 1 == range.end_block, carries = pieces.size() > 1;
        for (const MicroBatch& piece : pieces) {
            const size_t offset = (piece.first_row - pieces.front().first_row) * carried_bytes_;
            run_leg(over(piece, is_first ? range.begin : blocks_[i].cut, is_last ? range.end : blocks_[i + 1].cut),
                    StreamedLeg(*this, i, carries && !is_first, carries && !is_last, offset));
        }
    }
}

} // namespace llama::gpu
