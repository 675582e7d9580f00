// What a device must provide to run graphs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "graph/micro_batch.h"
#include "graph/profile.h"

namespace llama {

// The storage behind a context's memory, in the backend's own layout. memory/ decides which page holds what.
class PageStore {
public:
    virtual ~PageStore() = default;
    // Makes room for one more page. Each pool's ids count up from 0.
    virtual void add_page(Pool pool) = 0;
    virtual void copy_page(Pool pool, PageId from, PageId to) = 0;
    virtual void zero_page(Pool pool, PageId page) = 0;
    virtual void release_pages() = 0;
    // One of a page's slots, in the form that MemoryLayout::slot_bytes describes, which is the same on every backend.
    virtual void read_slot(Pool pool, PageId page, int slot, std::byte* out) const = 0;
    virtual void write_slot(Pool pool, PageId page, int slot, const std::byte* in) = 0;
};

// A graph made ready to run, with its scratch memory.
class Executor {
public:
    virtual ~Executor() = default;
    virtual void run(const MicroBatch& batch) = 0;
};

// A model's weights on one device. Immutable, so any number of contexts may run on it at once.
class Residence {
public:
    virtual ~Residence() = default;
    // Whether running reads any weight from the file.
    virtual bool reads_source() const = 0;
    // A residence for a graph that has more weights, which it copies. This one must outlive it.
    virtual std::unique_ptr<Residence> extend(const Graph& graph) const = 0;
    virtual std::unique_ptr<PageStore> make_pages(const MemoryLayout& layout) const = 0;
    // The pages come from make_pages, for the graph's layout. They and the graph must outlive the executor.
    virtual std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const = 0;
    // Its executors take a decoder's causal batches of up to this many tokens, whatever their `max_tokens`.
    virtual int longest_segment() const { return 0; }
    // What was settled as it loaded, for the line that tells of the placement. Each clause begins with a comma.
    virtual std::string remark() const { return ""; }
    // Of the device that the weights are on.
    virtual Limits measure_limits(ThreadPool& threads) const = 0;
};

struct LoadOptions {
    enum class Copy { never, if_it_fits, always };

    Copy copy = Copy::if_it_fits;             // whether to bring the weights into the backend's fastest form
    bool lock = false;                        // keep the fastest form out of swap
    std::function<void(float)> progress = {}; // throws to cancel
    size_t budget = 0; // the most that a GPU may hold for the residence and all made from it. 0: no limit

    // For a part of the load, which makes this share of the progress, from `start`.
    LoadOptions for_part(double start, double share) const {
        LoadOptions own = *this;
        if (progress) own.progress = [=, all = progress](float made) { all(static_cast<float>(start + made * share)); };
        return own;
    }
};

class Backend {
public:
    virtual ~Backend() = default;
    virtual std::string_view name() const = 0;
    virtual std::string description() const = 0;
    // The highest is the default. Below zero, a backend is used only when asked for by name.
    virtual int score() const = 0;
    // Takes in the weights that the graph uses, which must outlive the result.
    virtual std::unique_ptr<Residence> load(const Graph& graph, const LoadOptions& options) const = 0;
};

} // namespace llama
