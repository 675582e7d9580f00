#include "backends/gpu/scripter.h"

#include <utility>

#include "backends/gpu/batch_tables.h"
#include "base/error.h"

namespace llama::gpu {
namespace {

// Returns where the new bytes begin.
size_t extend(size_t& extent, size_t bytes) { return std::exchange(extent, extent + round_up(bytes, alignment)); }

// One thread would take longer over many tokens' logits than the link does.
void copy_on_threads(std::span<const float> all, float* to, ThreadPool& threads) {
    const size_t piece = all.size() < 300'000 ? all.size() : 50'000;
    threads.for_each(static_cast<int>(divide_up(all.size(), piece)), [&](int task, int) {
        std::ranges::copy(all.subspan(task * piece).first(std::min(piece, all.size() - task * piece)),
                          to + task * piece);
    });
}

} // namespace

Scripter::Scripter(const Program& program, const Weights& weights, const DevicePages& pages, const Traits& traits,
                   const Shape& shape, const Buffers& buffers)
    : program(program), weights(weights), pages(pages), traits(traits), shape(shape), n_rows(shape.n_first_rows),
      index(shape.begin), buffers_(buffers) {}

Script Scripter::write(const Detour* detour) && {
    const auto fill = [&pages = pages](const MicroBatch& micro_batch, std::byte* to) {
        write_tables(micro_batch, pages, to);
    };
    batch = locate_tables(shape, send(bytes_of_tables(shape), fill));
    if (detour) detour->open(*this);
    for (; index < shape.end && n_rows > 0; ++index) {
        const Op& op = program.graph.ops[index];
        const auto* const matmul = std::get_if<op::MatMul>(&op);
        if (matmul && shape.observed) show_inputs(*matmul);
        release_scratch();
        if (matmul && detour) {
            detour->multiply(*matmul, *this);
        } else {
            std::visit([&](const auto& specific) { gpu::write(specific, *this); }, op);
        }
        if (const auto* const route = std::get_if<op::Route>(&op); route && shape.shows_routes) show_routes(*route);
    }
    if (detour && n_rows > 0) detour->close(*this);

    if (n_rows = result_rows_; n_rows > 0 && shape.wants_result) {
        fetch_rows(rows(program.graph.result), [](const MicroBatch& micro_batch, std::span<const float> all) {
            copy_on_threads(all, micro_batch.result, micro_batch.threads);
        });
    }
    script_.launches.insert(script_.launches.begin(),
                            make_copy(buffers_.pinned_inbox, buffers_.inbox, script_.extents.inbox));
    return std::move(script_);
}

void Scripter::show_inputs(const op::MatMul& op) {
    const auto experts = std::make_shared<std::vector<float>>();
    if (op.experts) {
        fetch_rows(rows(op.experts),
                   [=](const MicroBatch&, std::span<const float> all) { experts->assign(all.begin(), all.end()); });
    }
    fetch_rows(rows(op.in), [&op, experts](const MicroBatch& micro_batch, std::span<const float> all) {
        for (size_t t = 0; t < all.size() / op.in.width; ++t)
            micro_batch.show_inputs(op, &all[t * op.in.width], experts->data() + t * op.experts.width);
    });
}

void Scripter::show_routes(const op::Route& op) {
    fetch_rows(rows(op.experts), [&op](const MicroBatch& micro_batch, std::span<const float> all) {
        micro_batch.observe_routes(op, all);
    });
}

Rows Scripter::rows(Value value) {
    if (!value) return {};
    if (const size_t id = value.id; id >= program.graph.widths.size()) return named_[id - program.graph.widths.size()];
    const Value result = program.graph.result;
    const uint width = value.width;
    if (value.id == result.id) {
        result_rows_ = n_rows;
        script_.extents.result =
            std::max(script_.extents.result, round_up(sizeof(float) * n_rows * result.width, alignment));
        return {buffers_.result + sizeof(float) * value.first_column, static_cast<uint>(result.width), width};
    }
    const BufferPlan::Place& place = program.plan.places[value.id];
    return {buffers_.values + sizeof(float) * (place.offset + value.first_column), static_cast<uint>(place.stride),
            width};
}

Rows Scripter::rows(const Weight* vector) {
    return vector ? Rows{weights.floats(vector), 0, static_cast<uint>(vector->n_rows() * vector->columns)} : Rows{};
}

Value Scripter::name(Rows outside) {
    named_.push_back(outside);
    return {static_cast<int>(program.graph.widths.size() + named_.size() - 1), static_cast<int>(outside.width)};
}

Address Scripter::scratch(size_t bytes) {
    const size_t offset = extend(scratch_used_, bytes);
    script_.extents.scratch = std::max(script_.extents.scratch, scratch_used_);
    return buffers_.scratch + offset;
}

Address Scripter::send(size_t bytes, Errand fill) {
    script_.before.push_back({extend(script_.extents.inbox, bytes), std::move(fill)});
    return buffers_.inbox + script_.before.back().offset;
}

Rows Scripter::send_rows(uint width, std::function<const float*(const MicroBatch&)> source) {
    const size_t bytes = sizeof(float) * n_rows * width;
    return {
        send(bytes, [=](const MicroBatch& micro_batch, std::byte* to) { std::memcpy(to, source(micro_batch), bytes); }),
        width, width};
}

void Scripter::fetch_rows(Rows from, std::function<void(const MicroBatch&, std::span<const float>)> take) {
    const size_t count = size_t{n_rows} * from.width, offset = extend(script_.extents.outbox, count * sizeof(float));
    if (from.data % 16 == 0 && (from.stride == from.width || n_rows == 1)) {
        add(make_copy(from.data, buffers_.outbox + offset, count * sizeof(float)));
    } else {
        copy_rows(from, {buffers_.outbox + offset, from.width, from.width});
    }
    script_.after.push_back({offset, [=](const MicroBatch& micro_batch, std::byte* data) {
                                 take(micro_batch, {reinterpret_cast<const float*>(data), count});
                             }});
}

void Scripter::copy_rows(Rows from, Rows to) {
    launch_by_row("arrange_rows", from.width, ArrangeArguments{from, to, from.width, from.width, 0, 0, 1});
}

Launch& Scripter::add(Launch launch) {
    const auto [x, y, z] = launch.groups;
    if (std::max({traits.twins ? 0 : x, y, z}) > max_groups) {
        fail(Status::device_memory, "a micro-batch of ", shape.n_tokens,
             " tokens is too large for a GPU: lower n_ubatch");
    }
    return script_.launches.emplace_back(std::move(launch));
}

} // namespace llama::gpu
