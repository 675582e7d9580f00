#include "backends/gpu/hosted/host_side.h"

#include "base/arithmetic.h"

namespace llama::gpu {

Graph graph_of_blocks(const Graph& graph, std::span<const HostedBlock> blocks) {
    Graph own;
    own.widths = graph.widths;
    for (const HostedBlock& block : blocks)
        own.ops.insert(own.ops.end(), graph.ops.begin() + block.begin, graph.ops.begin() + block.end);
    return own;
}

HostSide::HostSide(Heap& heap, const Residence& host, const Graph& graph, std::span<const HostedBlock> blocks,
                   int max_tokens)
    : visits_(blocks.size()), graph_(graph_of_blocks(graph, {})) {
    size_t most = 0;
    for (size_t i = 0; i < blocks.size(); ++i) {
        size_t size = 0;
        for (const std::vector<Value>& values : {blocks[i].inputs, blocks[i].outputs}) {
            for (const Value value : values) {
                visits_[i].offsets[value.id] = size;
                size += round_up(static_cast<size_t>(max_tokens) * value.width, alignment);
            }
        }
        most = std::max(most, size);
    }
    mail_ = heap.allocate(most * sizeof(float), Place::host, "the values that pass between devices");
    start_ = reinterpret_cast<float*>(mail_.host());

    std::vector<Op>& ops = graph_.ops;
    for (size_t i = 0; i < blocks.size(); ++i) {
        visits_[i].begin = ops.size();
        for (const Value value : blocks[i].inputs) ops.push_back(op::Receive{floats(i, value), value});
        ops.insert(ops.end(), graph.ops.begin() + blocks[i].begin, graph.ops.begin() + blocks[i].end);
        for (const Value value : blocks[i].outputs) ops.push_back(op::Send{value, floats(i, value)});
        visits_[i].end = ops.size();
    }
    pages_ = host.make_pages(graph_.memory);
    executor_ = host.compile(graph_, *pages_, max_tokens);
}

Rows HostSide::rows(size_t block, Value value) const {
    const uint width = value.width;
    return {mail_.address() + sizeof(float) * visits_[block].offsets.at(value.id), width, width};
}

void HostSide::run(size_t block, MicroBatch batch, bool narrowed) {
    batch.stretch = {visits_[block].begin, visits_[block].end, narrowed};
    batch.first_row = 0;
    executor_->run(batch);
}

} // namespace llama::gpu
