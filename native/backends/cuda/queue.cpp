#include "backends/cuda/queue.h"

#include <cstdlib>

namespace llama::cuda {
namespace {

struct Step {
    const Kernel* kernel;
    gpu::Launch launch;
};

struct Steps final : gpu::Recording {
    explicit Steps(const Context& context) : graph(context) {}

    std::vector<Step> list;
    bool has_run = false;
    Owned<CUgraphExec, &Api::cuGraphExecDestroy> graph;
};

// For finding a fault: no graphs and no overlap, and a wait after each kernel so that the error can name it.
bool is_serial() {
    const char* value = std::getenv("LLAMA_CUDA_SERIAL");
    return value && *value && std::string_view(value) != "0";
}

class StreamQueue final : public gpu::Queue {
public:
    StreamQueue(const Context& context, Modules& modules) : context_(context), modules_(modules), stream_(context) {
        const Context::Scope scope(context_);
        check(stream_.create(api().cuStreamCreate, CU_STREAM_NON_BLOCKING), "make a stream");
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        const Context::Scope scope(context_);
        auto steps = std::make_unique<Steps>(context_);
        steps->list.reserve(launches.size());
        for (const gpu::Launch& launch : launches) steps->list.push_back({&modules_.prepare(launch), launch});
        return steps;
    }

    void submit(gpu::Recording& recording) override {
        auto& steps = static_cast<Steps&>(recording);
        const Context::Scope scope(context_);
        try {
            serial_ ? run_serially(steps) : run(steps);
        } catch (...) {
            api().cuStreamSynchronize(stream_.get());
            throw;
        }
    }

    bool submit_uploads(std::span<const gpu::Upload> uploads) override {
        const Context::Scope scope(context_);
        for (const auto& [from, to, bytes] : uploads) {
            const CUresult result = api().cuMemcpyHtoDAsync(to, from, bytes, stream_.get());
            if (result != CUDA_SUCCESS) api().cuStreamSynchronize(stream_.get());
            check(result, "copy to the device");
        }
        return true;
    }

    // The driver spins, unless the host program has told it not to.
    void wait() override {
        const Context::Scope scope(context_);
        check(api().cuStreamSynchronize(stream_.get()), "run the kernels");
    }

private:
    void run(Steps& steps) {
        if (steps.list.empty()) return;
        if (std::exchange(steps.has_run, true) && !steps.graph.get()) capture(steps);
        if (steps.graph.get()) return check(api().cuGraphLaunch(steps.graph.get(), stream_.get()), "launch a graph");
        const auto [result, step] = launch_all(steps);
        check(result, "launch the kernel ", step->kernel->name);
    }

    void run_serially(Steps& steps) {
        for (Step& step : steps.list) {
            check(launch(step, false), "launch the kernel ", step.kernel->name);
            check(api().cuStreamSynchronize(stream_.get()), "run the kernel ", step.kernel->name);
        }
    }

    void capture(Steps& steps) {
        check(api().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_RELAXED), "begin a graph");
        const auto [launched, step] = launch_all(steps);
        Owned<CUgraph, &Api::cuGraphDestroy> graph(context_);
        const CUresult ended =
            graph.create([&](CUgraph* made) { return api().cuStreamEndCapture(stream_.get(), made); });
        // Another thread of the host program waited for the whole device. The next submit tries again.
        if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return;
        check(launched, "add the kernel ", step->kernel->name, " to a graph");
        check(ended, "end a graph");
        check(steps.graph.create(api().cuGraphInstantiateWithFlags, graph.get(), 0ull), "prepare a graph");
    }

    // Stops at the first failure, and gives the last step that it tried.
    std::pair<CUresult, const Step*> launch_all(Steps& steps) noexcept {
        for (Step& step : steps.list) {
            const bool early = step.kernel->starts_early && &step - steps.list.data() >= 2; // as gpu::Launch promises
            if (const CUresult result = launch(step, early); result != CUDA_SUCCESS) return {result, &step};
        }
        return {CUDA_SUCCESS, &steps.list.back()};
    }

    CUresult launch(Step& step, bool early) noexcept {
        CUlaunchAttribute overlap = {};
        overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        const CUlaunchConfig config = {
            .gridDimX = step.launch.groups[0],
            .gridDimY = step.launch.groups[1],
            .gridDimZ = step.launch.groups[2],
            .blockDimX = step.launch.threads,
            .blockDimY = 1,
            .blockDimZ = 1,
            .sharedMemBytes = step.launch.shared_bytes,
            .hStream = stream_.get(),
            .attrs = early ? &overlap : nullptr,
            .numAttrs = early ? 1u : 0u,
        };
        void* parameters[] = {step.launch.arguments.data()};
        return api().cuLaunchKernelEx(&config, step.kernel->function, parameters, nullptr);
    }

    const Context& context_;
    Modules& modules_;
    Owned<CUstream, &Api::cuStreamDestroy> stream_;
    const bool serial_ = is_serial();
};

} // namespace

std::unique_ptr<gpu::Queue> make_stream_queue(const Context& context, Modules& modules) {
    return std::make_unique<StreamQueue>(context, modules);
}

} // namespace llama::cuda
