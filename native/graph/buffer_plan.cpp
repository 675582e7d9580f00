#include "graph/buffer_plan.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"

namespace llama {
namespace {

// Rows start on cache lines, an odd number apart, so that a column of them spreads over all the cache's sets.
size_t stride_for(size_t width) {
    constexpr size_t line = 16;
    return (divide_up(width, line) | 1) * line;
}

size_t first_gap(const std::map<size_t, size_t>& taken, size_t size) {
    size_t offset = 0;
    for (const auto& [begin, end] : taken) {
        if (begin - offset >= size) break;
        offset = end;
    }
    return offset;
}

} // namespace

BufferPlan plan_buffers(const Graph& graph, int max_tokens) {
    std::vector<std::vector<Value>> touched;
    std::vector<size_t> last_use(graph.widths.size());
    for (const Op& op : graph.ops) {
        std::vector<Value> values = values_of(op);
        std::erase_if(values, [&](Value value) { return !value || value.id == graph.result.id; });
        for (const Value value : values) last_use[value.id] = touched.size();
        touched.push_back(std::move(values));
    }

    BufferPlan plan{.places = std::vector<BufferPlan::Place>(graph.widths.size())};
    std::map<size_t, size_t> taken; // begin to end
    for (size_t step = 0; step < touched.size(); ++step) {
        for (const Value value : touched[step]) {
            BufferPlan::Place& place = plan.places[value.id];
            if (place.stride != 0) continue;
            place.stride = stride_for(graph.widths[value.id]);
            const size_t size = place.stride * max_tokens;
            place.offset = first_gap(taken, size);
            taken[place.offset] = place.offset + size;
            plan.size = std::max(plan.size, place.offset + size);
        }
        for (const Value value : touched[step]) {
            if (last_use[value.id] == step) taken.erase(plan.places[value.id].offset);
        }
    }
    return plan;
}

} // namespace llama
