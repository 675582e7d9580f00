#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "backends/gpu/heap.h"
#include "backends/gpu/kernels/arguments.h"
#include "base/buffer.h"
#include "graph/backend.h"

namespace llama::gpu {

using WeightSet = std::set<const Weight*>;

// A graph's weights on a device. Matrices stay quantized, and vectors become floats.
class Weights {
public:
    // A table that is only looked up by token stays on the host, which sends the rows that each batch needs.
    struct Table {
        Matrix rows;
        const std::byte* data;
    };

    // Takes in those that `base` lacks, but for the `absent` matrices. The base must outlive this.
    Weights(Heap& heap, const Graph& graph, const LoadOptions& options, const Weights* base = nullptr,
            const WeightSet& absent = {});
    // Shows the base's, but for those that it is then lent in memory that is not its own.
    explicit Weights(const Weights* base) : base_(base) {}
    void lend_matrix(const Weight* weight, Address strips);
    void lend_floats(const Weight* weight, Address floats) { vectors_[weight] = floats; }

    // The most device memory that they take.
    static size_t measure(const Graph& graph);

    bool reads_source() const { return reads_source_; }

    // Each gives null or 0 for a weight that is not held in that form.
    const Matrix* matrix(const Weight* weight) const;
    const Table* table(const Weight* weight) const;
    Address floats(const Weight* weight) const;

private:
    class Loader;

    Address codebook(Type type) const;

    const Weights* const base_;
    std::unordered_map<const Weight*, Matrix> matrices_;
    std::unordered_map<const Weight*, Table> tables_;
    std::unordered_map<const Weight*, Address> vectors_;
    std::map<Type, Address> codebooks_;
    std::vector<Allocation> slabs_;
    std::vector<std::unique_ptr<Memory>> shared_;
    std::vector<Buffer> copied_tables_;
    bool reads_source_ = false;
};

} // namespace llama::gpu
