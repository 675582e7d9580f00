#pragma once

#include "backends/gpu/pages.h"
#include "backends/gpu/program.h"
#include "backends/gpu/script.h"
#include "backends/gpu/weights.h"

namespace llama::gpu {

// Where an executor's buffers begin.
struct Buffers {
    Address values, pinned_inbox, inbox, outbox, scratch, result;
};

class Scripter;

// Changes a script where it meets weights that the device only borrows.
class Detour {
public:
    // Above 0. Detours with the same key do the same to the same ops.
    virtual uint64_t key() const = 0;
    virtual const Weights& weights() const = 0;
    // Before the first op, for each product, and after the last op.
    virtual void open(Scripter& s) const = 0;
    virtual void multiply(const op::MatMul& op, Scripter& s) const = 0;
    virtual void close(Scripter& s) const = 0;

protected:
    ~Detour() = default;
};

// Turns ops into launches. A script is sound only if the buffers are as large as its extents.
class Scripter {
public:
    const Program& program;
    const Weights& weights;
    const DevicePages& pages;
    const Traits& traits;
    const Shape& shape;

    Scripter(const Program& program, const Weights& weights, const DevicePages& pages, const Traits& traits,
             const Shape& shape, const Buffers& buffers);

    Script write(const Detour* detour) &&;

    // The rest is for the functions below.
    using Errand = std::function<void(const MicroBatch&, std::byte*)>;

    uint n_rows;
    size_t index; // of the op in hand
    Batch batch{};

    // Each gives zeros for what is absent.
    Rows rows(Value value);
    Rows rows(const Weight* vector);
    Rows rows(const Operand& operand) { return operand.weight ? rows(operand.weight) : rows(operand.value); }

    // Whether one twin may do the ops from `first` to `last`.
    bool may_fuse(size_t first, size_t last) const {
        return traits.twins && !shape.observed && shape.begin <= first && last < shape.end;
    }

    // A value that stands for rows which are not the graph's.
    Value name(Rows outside);

    // Room that lasts until the next op.
    Address scratch(size_t bytes);
    void release_scratch() { scratch_used_ = 0; }
    Address send(size_t bytes, Errand fill);
    template <class T>
    Address send(const std::vector<T>& constants) {
        if (constants.empty()) return 0;
        const size_t bytes = constants.size() * sizeof(T);
        return send(bytes,
                    [constants, bytes](const MicroBatch&, std::byte* to) { std::memcpy(to, constants.data(), bytes); });
    }
    // Rows that lie one after another on the host.
    Rows send_rows(uint width, std::function<const float*(const MicroBatch&)> source);
    void fetch_rows(Rows from, std::function<void(const MicroBatch&, std::span<const float>)> take);

    Launch& add(Launch launch);
    Launch& launch(std::string_view kernel, Groups groups, const auto& arguments, uint variant = 0) {
        return add(make_launch(kernel, groups, arguments, variant));
    }
    // With a thread for each of `count` columns of each row.
    void launch_by_row(std::string_view kernel, size_t count, const auto& arguments) {
        launch(kernel, {groups_for(count), n_rows, 1}, arguments);
    }
    void copy_rows(Rows from, Rows to);

private:
    void show_inputs(const op::MatMul& op);
    void show_routes(const op::Route& op);

    const Buffers buffers_;
    Script script_;
    std::vector<Rows> named_;
    size_t scratch_used_ = 0;
    uint result_rows_ = 0;
};

void write(const op::Input& op, Scripter& s);
void write(const op::Lookup& op, Scripter& s);
void write(const op::Norm& op, Scripter& s);
void write(const op::Elementwise& op, Scripter& s);
void write(const op::Arrange& op, Scripter& s);
void write(const op::KeepOutputs& op, Scripter& s);
void write(const op::Emit& op, Scripter& s);
void write(const op::Send& op, Scripter& s);
void write(const op::Receive& op, Scripter& s);

void write(const op::MatMul& op, Scripter& s);
void write(const op::Route& op, Scripter& s);
void write(const op::MixExperts& op, Scripter& s);
// The norm that writes a value, if the products that read it apply it instead.
const op::Norm* fused_norm(Value value, const Scripter& s);
// The most that a product asks for.
size_t scratch_for(const op::MatMul& op, size_t n_rows);

void write(const op::RopeAngles& op, Scripter& s);
void write(const op::RopeStore& op, Scripter& s);
void write(const op::Attention& op, Scripter& s);
// The step that the op in hand is part of, if one launch does it all.
const Fusions::Step* fused_step(const Scripter& s);
size_t scratch_for(const op::Attention& op, const KvShape& cache);

void write(const op::Convolve& op, Scripter& s);
void write(const op::DeltaRule& op, Scripter& s);
void write(const op::SelectiveScan& op, Scripter& s);
void write(const op::Wkv6& op, Scripter& s);
void write(const op::Wkv7& op, Scripter& s);

void write(const op::NgramLookup& op, Scripter& s);
void write(const op::Affinity& op, Scripter& s);
void write(const op::ChooseBlocks& op, Scripter& s);

} // namespace llama::gpu
