#include "backends/gpu/executor.h"

#include <cmath>

#include "base/clock.h"

namespace llama::gpu {
namespace {

// Enough for a server's usual shapes, even if its model takes turns with the host in every layer.
constexpr size_t most_recorded_launches = 60'000;

// What the largest micro-batch needs, with results for `max_outputs` tokens.
Extents expected_extents(const Graph& graph, size_t max_tokens, size_t max_outputs) {
    constexpr size_t pages_and_constants = size_t{64} << 10;
    Extents extents{.result = round_up(sizeof(float) * max_outputs * graph.result.width, alignment)};
    size_t since_send = 0;
    for (const Op& op : graph.ops) {
        size_t scratch = 0;
        if (const auto* const matmul = std::get_if<op::MatMul>(&op)) scratch = scratch_for(*matmul, max_tokens);
        if (const auto* const attention = std::get_if<op::Attention>(&op)) {
            scratch = scratch_for(*attention, graph.memory.caches[attention->cache]);
        }
        extents.scratch = std::max(extents.scratch, round_up(scratch, alignment));

        // A stretch ends where the device sends its values on.
        if (std::holds_alternative<op::Send>(op)) since_send = 0;
        if (std::holds_alternative<op::Input>(op) || std::holds_alternative<op::Lookup>(op) ||
            std::holds_alternative<op::Receive>(op)) {
            since_send += sizeof(float) * max_tokens * values_of(op).back().width + 2 * alignment;
        }
        extents.inbox = std::max(extents.inbox, since_send);
    }
    extents.inbox =
        round_up(extents.inbox + max_tokens * (sizeof(Token) + sizeof(TokenRun)) + pages_and_constants, alignment);
    return extents;
}

// The matrices of each bank that a product reads, if tokens choose their experts at random.
int expected_matrices(const Op& op, int n_rows) {
    const auto* const matmul = std::get_if<op::MatMul>(&op);
    if (!matmul) return 0;
    const double n_experts = matmul->products.front().linear.weight->experts;
    return static_cast<int>(std::lround(n_experts * (1 - std::pow(1 - matmul->choices() / n_experts, n_rows))));
}

} // namespace

GpuExecutor::GpuExecutor(Heap& heap, const Graph& graph, const Weights& weights, DevicePages& pages, int max_tokens)
    : heap_(heap), program_(graph, max_tokens), weights_(weights), pages_(pages),
      values_(heap.allocate(sizeof(float) * program_.plan.size, Place::device, "a micro-batch's activations")),
      queue_(heap.device().make_queue()) {
    grow_to(expected_extents(graph, max_tokens, 1));
}

size_t GpuExecutor::measure(const Graph& graph, int max_tokens, int max_outputs) {
    const Extents extents = expected_extents(graph, max_tokens, max_outputs);
    return sizeof(float) * Program(graph, max_tokens).plan.size + extents.inbox + extents.scratch + extents.result;
}

void GpuExecutor::run(const MicroBatch& batch) {
    batch.profile || batch.observe ? replay_op_by_op(batch) : replay(batch);
}

void GpuExecutor::replay(const MicroBatch& batch) {
    if (batch.n_first_rows() == 0 || batch.ops_of(program_.graph).empty()) return;
    start(batch, nullptr);
    finish(batch);
}

void GpuExecutor::start(const MicroBatch& batch, const Detour* detour) {
    batch.poll();
    pages_.flush();
    Shape shape(program_.graph, batch);
    if (detour) shape.detour = detour->key();
    const auto known = recorded_.find(shape);
    Recorded& recorded = known != recorded_.end() ? known->second : record(shape, detour);
    recorded.last_use = ++n_replays_;

    for (const Script::Errand& errand : recorded.script.before) errand.run(batch, pinned_inbox_.host() + errand.offset);
    queue_->submit(*recorded.recording);
    started_ = &recorded;
}

void GpuExecutor::finish(const MicroBatch& batch) {
    queue_->wait();
    for (const Script::Errand& errand : started_->script.after) errand.run(batch, outbox_.host() + errand.offset);
}

// Each op's time then includes a launch and a wait.
void GpuExecutor::replay_op_by_op(const MicroBatch& batch) {
    pages_.flush();
    MicroBatch step = batch;
    bool narrowed = batch.stretch && batch.stretch->narrowed;
    for (const Op& op : batch.ops_of(program_.graph)) {
        const size_t index = &op - program_.graph.ops.data();
        step.stretch = {index, index + 1, narrowed};
        if (step.n_first_rows() == 0) return;
        const Shape shape(program_.graph, step);
        if (!recorded_.contains(shape)) record(shape);

        const double seconds = seconds_for([&] { replay(step); });
        narrowed |= std::holds_alternative<op::KeepOutputs>(op);
        if (const int n_rows = step.n_first_rows(); batch.profile) {
            batch.profile->add(op, program_.graph.memory, batch, n_rows, expected_matrices(op, n_rows), seconds);
        }
        if (std::holds_alternative<op::Emit>(op) && !batch.result) return;
    }
}

GpuExecutor::Recorded& GpuExecutor::record(const Shape& shape, const Detour* detour) {
    Script script = write_script(shape, detour);
    while (grow_to(script.extents)) script = write_script(shape, detour);

    size_t n_launches = script.launches.size();
    for (const auto& [other, recorded] : recorded_) n_launches += recorded.script.launches.size();
    const auto is_full = [&] {
        return n_launches > most_recorded_launches || recorded_.size() >= heap_.traits().max_recordings;
    };
    while (!recorded_.empty() && is_full()) {
        const auto oldest =
            std::ranges::min_element(recorded_, {}, [](const auto& entry) { return entry.second.last_use; });
        n_launches -= oldest->second.script.launches.size();
        recorded_.erase(oldest);
    }
    auto recording = queue_->record(script.launches);
    return recorded_[shape] = {std::move(script), std::move(recording), n_replays_};
}

Script GpuExecutor::write_script(const Shape& shape, const Detour* detour) const {
    const Buffers buffers{values_.address(), pinned_inbox_.address(), inbox_.address(),
                          outbox_.address(), scratch_.address(),      result_.address()};
    return Scripter(program_, detour ? detour->weights() : weights_, pages_, heap_.traits(), shape, buffers)
        .write(detour);
}

// Recordings hold the old addresses, so they go too.
bool GpuExecutor::grow_to(const Extents& extents) {
    bool has_grown = false;
    const auto grow = [&](Allocation& buffer, size_t bytes, Place place, const char* purpose) {
        if (bytes <= buffer.size()) return;
        has_grown = true;
        recorded_.clear();
        buffer = {};
        buffer = heap_.allocate(bytes, place, purpose);
    };
    grow(pinned_inbox_, extents.inbox, Place::host, "a micro-batch's input");
    grow(inbox_, extents.inbox, Place::device, "a micro-batch's input");
    grow(outbox_, extents.outbox, Place::host, "a micro-batch's results");
    grow(scratch_, extents.scratch, Place::device, "scratch memory");
    grow(result_, extents.result, Place::device, "a micro-batch's results");
    return has_grown;
}

} // namespace llama::gpu
