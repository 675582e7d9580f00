#include "stand_in.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <optional>
#include <source_location>
#include <utility>

#include "backends/gpu/kernels/arguments.h"
#include "base/arithmetic.h"
#include "base/concat.h"
#include "fatbin.h"

namespace llama::stand_in {

Settings settings;
Counts counts;
std::vector<std::string> complaints;

namespace {

constexpr size_t usual_shared_bytes = 48 << 10;
// The least of any supported card, so that what passes here fits them all.
constexpr size_t most_shared_bytes = 99 << 10;

// ---- Objects. A handle is a number that is never used again.

struct Block {
    int card;
    size_t size;
    std::byte* bytes;
    bool pinned;
};

struct Module {
    int card;
    Entries entries;
};

struct Function : Entry {
    int card;
    CUmodule module;
    std::string name;
    size_t max_dynamic_bytes;
    int carve_out = -1;
};

struct Launch {
    CUfunction function;
    std::vector<char> arguments;
    bool early;
    std::optional<gpu::CopyArguments> upload = {}; // instead of a kernel
};

struct Graph {
    int card;
    std::vector<Launch> launches = {};
};

struct Stream {
    int card;
    std::vector<Launch> pending = {}; // they run when they are waited for, the latest that they may
    std::optional<Graph> capture = {};
};

// No number but an address is likely to begin so, and the host cannot read through one.
constexpr CUdeviceptr address_tag = 0x0CDA;
constexpr int tag_shift = 48;

struct State {
    std::mutex mutex;
    pid_t process = 0; // that called cuInit
    uintptr_t last_handle = 0x1000;
    CUdeviceptr next_address = address_tag << tag_shift;
    std::optional<int> carve_out;

    std::map<int, int> retained;
    std::map<CUdeviceptr, Block> blocks;
    std::map<CUmodule, Module> modules;
    std::map<CUfunction, Function> functions;
    std::map<CUstream, Stream> streams;
    std::map<CUgraph, Graph> graphs;
    std::map<CUgraphExec, Graph> executables;
};

State& state = *new State; // it is called while the process exits
thread_local std::vector<int> current_cards;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// ---- Rules

struct Broken {
    std::string rule;
};

template <class... Parts>
void insist(bool holds, const Parts&... rule) {
    if (!holds) throw Broken{concat(rule...)};
}

enum class Failing { may, never };

// Every call's frame. Its body throws a CUresult to fail as the driver may, or Broken if the caller is at fault.
template <class Body>
CUresult call(Body body, Failing failing = Failing::may, std::source_location where = std::source_location::current()) {
    const std::lock_guard lock(state.mutex);
    if (settings.has_shut_down) return CUDA_ERROR_DEINITIALIZED;
    try {
        insist(state.process == 0 || state.process == getpid(), "it was called after a fork");
        if (failing == Failing::may) {
            const int since = ++counts.calls - settings.failing_call;
            if (settings.failing_call && (since == 0 || (since > 0 && settings.failure_lasts))) return settings.failure;
        }
        body();
        return CUDA_SUCCESS;
    } catch (CUresult failure) {
        return failure;
    } catch (const Broken& broken) {
        complaints.push_back(concat(where.function_name(), ": ", broken.rule));
        std::fprintf(stderr, "The stand-in driver refuses %s\n", complaints.back().c_str());
        return CUDA_ERROR_INVALID_VALUE;
    }
}

// Unlike the indices, so that neither passes for the other.
constexpr CUdevice first_device = 100;
constexpr uintptr_t first_context = 0x100;

int index_of(CUdevice device) {
    insist(state.process != 0, "cuInit comes first");
    insist(device >= first_device && device < first_device + std::ssize(settings.cards), "no such device");
    return device - first_device;
}

const Card& card_of(CUdevice device) { return settings.cards[index_of(device)]; }

CUcontext context_of(int card) { return reinterpret_cast<CUcontext>(first_context + card); }

int current_card() {
    insist(!current_cards.empty(), "no context is current");
    insist(state.retained[current_cards.back()] > 0, "the current context has been released");
    return current_cards.back();
}

void insist_spares_captures() {
    insist(!settings.host_is_capturing || capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL,
           "it spoils the host program's capture");
}

template <class Handle, class Object>
Handle add(std::map<Handle, Object>& objects, Object object) {
    return objects.emplace(reinterpret_cast<Handle>(++state.last_handle), std::move(object)).first->first;
}

template <class Handle, class Object>
Object& live(std::map<Handle, Object>& objects, Handle handle) {
    const auto found = objects.find(handle);
    insist(found != objects.end(), "the handle is not a live one");
    insist(found->second.card == current_card(), "the handle is of another context");
    return found->second;
}

template <class Handle, class Object>
void remove(std::map<Handle, Object>& objects, Handle handle) {
    live(objects, handle);
    objects.erase(handle);
}

size_t n_objects_on(int card) {
    const auto count = [&](const auto&... maps) {
        return (std::ranges::count_if(maps, [&](const auto& pair) { return pair.second.card == card; }) + ...);
    };
    return count(state.blocks, state.modules, state.streams, state.graphs, state.executables);
}

// ---- Memory

size_t free_bytes(int card) {
    size_t bytes = settings.cards[card].total_bytes;
    for (const auto& [address, block] : state.blocks) bytes -= block.card == card && !block.pinned ? block.size : 0;
    return bytes;
}

CUdeviceptr allocate(size_t size, bool pinned) {
    const int card = current_card();
    insist_spares_captures();
    insist(size > 0, "the size is 0");
    if (!pinned && size > free_bytes(card)) throw CUDA_ERROR_OUT_OF_MEMORY;
    void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) throw CUDA_ERROR_OUT_OF_MEMORY;
    // As the driver's is, pinned memory is absent in a child.
    if (pinned) madvise(bytes, size, MADV_DONTFORK);
    const CUdeviceptr address = state.next_address;
    state.next_address += round_up<size_t>(size, 256) + (size_t{1} << 30); // an overrun lands in the gap
    state.blocks[address] = {card, size, static_cast<std::byte*>(bytes), pinned};
    return address;
}

void release(CUdeviceptr address, bool pinned) {
    const Block& block = live(state.blocks, address);
    insist(block.pinned == pinned, "that is the other kind of memory");
    insist_spares_captures();
    munmap(block.bytes, block.size);
    state.blocks.erase(address);
}

// 0 if it is not the start of pinned memory.
CUdeviceptr address_of(const void* host) {
    for (const auto& [address, block] : state.blocks)
        if (block.pinned && block.bytes == host) return address;
    return 0;
}

std::byte* reach(CUdeviceptr address, size_t size, const std::string& kernel) {
    auto after = state.blocks.upper_bound(address);
    insist(after != state.blocks.begin(), kernel, " has an address in no live allocation");
    const auto& [start, block] = *--after;
    insist(address - start + size <= block.size, kernel, " has an address in no live allocation, or runs past its end");
    insist(block.card == current_card(), kernel, " has an address of another device");
    return block.bytes + (address - start);
}

// ---- Kernels

void copy_cells(const gpu::CopyArguments& arguments, const std::string& name) {
    const size_t size = size_t{16} * arguments.n_cells;
    insist(arguments.from % 16 == 0 && arguments.to % 16 == 0, name, " has a misaligned address");
    std::byte* const to = reach(arguments.to, size, name);
    if (arguments.from)
        std::memmove(to, reach(arguments.from, size, name), size);
    else
        std::memset(to, 0, size);
}

void run(const Launch& launch) {
    if (launch.upload) return copy_cells(*launch.upload, "an upload");
    const std::string& name = live(state.functions, launch.function).name;
    for (size_t at = 0; at + 8 <= launch.arguments.size(); at += 8) {
        const auto word = read_at<CUdeviceptr>(&launch.arguments[at]);
        if (word >> tag_shift == address_tag) reach(word, 0, concat(name, ", at byte ", at, " of its arguments,"));
    }
    if (name == "copy_cells") copy_cells(read_at<gpu::CopyArguments>(launch.arguments.data()), name);
    ++counts.kernels[name];
    counts.early_starts += launch.early;
}

bool starts_early(const CUlaunchConfig& config) {
    if (config.numAttrs == 0) return false;
    insist(config.numAttrs == 1 && config.attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
           "the stand-in knows one attribute");
    return config.attrs->value.programmaticStreamSerializationAllowed;
}

void insist_fits(const CUlaunchConfig& config, const Function& function) {
    const auto within = [](size_t value, size_t most) { return value >= 1 && value <= most; };
    insist(within(config.gridDimX, INT32_MAX) && within(config.gridDimY, 65535) && within(config.gridDimZ, 65535),
           function.name, " has a grid of ", config.gridDimX, " by ", config.gridDimY, " by ", config.gridDimZ);
    insist(within(size_t{config.blockDimX} * config.blockDimY * config.blockDimZ, function.max_threads), function.name,
           " takes 1 to ", function.max_threads, " threads");
    insist(config.sharedMemBytes <= function.max_dynamic_bytes, function.name, " may have ", function.max_dynamic_bytes,
           " bytes of dynamic shared memory");
    if (!state.carve_out) state.carve_out = function.carve_out;
    insist(function.carve_out == state.carve_out, function.name, " has a carve-out unlike the others'");
}

} // namespace

size_t n_live_objects() {
    const std::lock_guard lock(state.mutex);
    size_t count = 0;
    for (const auto& [card, shares] : state.retained) count += shares + n_objects_on(card);
    return count;
}

bool is_running() {
    const std::lock_guard lock(state.mutex);
    return std::ranges::any_of(state.streams, [](const auto& pair) { return !pair.second.pending.empty(); });
}

} // namespace llama::stand_in

using namespace llama::stand_in;

// ---- The driver and its devices. cuda.h gives each call C linkage and its version's name.

CUresult cuGetErrorString(CUresult error, const char** words) {
    *words = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the driver's words";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    return call([&] { *version = settings.driver_version; });
}

CUresult cuInit(unsigned flags) {
    return call([&] {
        insist(flags == 0, "the flags must be 0");
        if (settings.cards.empty()) throw CUDA_ERROR_NO_DEVICE;
        state.process = getpid();
    });
}

CUresult cuDeviceGetCount(int* count) {
    return call([&] {
        insist(state.process != 0, "cuInit comes first");
        *count = settings.cards.size();
    });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call([&] { card_of(*device = first_device + ordinal); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
    return call([&] { std::snprintf(name, size, "%s", card_of(device).name.c_str()); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
    return call([&] { std::ranges::fill(uuid->bytes, 1 + index_of(device)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
    return call([&] { *bytes = card_of(device).total_bytes; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call([&] {
        const Card& card = card_of(device);
        switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card.architecture / 10; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card.architecture % 10; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *value = card.prohibited ? CU_COMPUTEMODE_PROHIBITED : 0; break;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = most_shared_bytes; break;
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = 0; break;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
        default: insist(false, "the stand-in lacks that attribute");
        }
    });
}

// ---- Contexts

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call([&] {
        counts.contexts += state.retained[index_of(device)]++ == 0;
        *context = context_of(index_of(device));
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    const auto body = [&] {
        const int card = index_of(device);
        insist(state.retained[card] > 0, "the context was not retained");
        insist(state.retained[card] > 1 || n_objects_on(card) == 0, "the context still holds objects");
        --state.retained[card];
    };
    return call(body, Failing::never);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    const auto body = [&] {
        const int card = reinterpret_cast<uintptr_t>(context) - first_context;
        insist(state.retained.contains(card) && state.retained[card] > 0, "the context is not a live one");
        current_cards.push_back(card);
    };
    return call(body, Failing::never);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    const auto body = [&] {
        *context = context_of(current_card());
        current_cards.pop_back();
    };
    return call(body, Failing::never);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return call([&] { *context = current_cards.empty() ? nullptr : context_of(current_cards.back()); }, Failing::never);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return call([&] { std::swap(*mode, capture_mode); }, Failing::never);
}

// ---- Memory

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    return call([&] {
        *free = free_bytes(current_card());
        *total = settings.cards[current_card()].total_bytes;
    });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
    return call([&] { *address = allocate(size, false); });
}

CUresult cuMemFree(CUdeviceptr address) {
    return call([&] { release(address, false); }, Failing::never);
}

CUresult cuMemHostAlloc(void** host, size_t size, unsigned flags) {
    return call([&] {
        insist(flags & CU_MEMHOSTALLOC_DEVICEMAP && !(flags & CU_MEMHOSTALLOC_WRITECOMBINED),
               "the memory must be mapped and cached");
        *host = state.blocks[allocate(size, true)].bytes;
    });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
    return call([&] {
        insist(flags == 0, "the flags must be 0");
        live(state.blocks, *address = address_of(host));
    });
}

CUresult cuMemFreeHost(void* host) {
    return call([&] { release(address_of(host), true); }, Failing::never);
}

// ---- Modules

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return call([&] {
        if (settings.loading != CUDA_SUCCESS) throw settings.loading;
        insist(reinterpret_cast<uintptr_t>(image) % 8 == 0, "the image is misaligned");
        Entries entries = read_fatbin(static_cast<const char*>(image));
        insist(!entries.empty(), "the image has no kernels");
        for (const auto& [name, entry] : entries) {
            insist(entry.n_parameters == 1 && entry.argument_bytes > 0, name, " must take one struct");
            insist(!entry.forgets_to_wait, name, " has no griddepcontrol.wait");
        }
        *module = add(state.modules, {current_card(), std::move(entries)});
    });
}

CUresult cuModuleUnload(CUmodule module) {
    const auto body = [&] {
        remove(state.modules, module);
        std::erase_if(state.functions, [&](const auto& pair) { return pair.second.module == module; });
    };
    return call(body, Failing::never);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call([&] {
        const auto& [card, entries] = live(state.modules, module);
        if (!entries.contains(name)) throw CUDA_ERROR_NOT_FOUND;
        const Entry& entry = entries.at(name);
        insist(entry.shared_bytes <= usual_shared_bytes, name, " has too much static shared memory");
        *function = add(state.functions, {entry, card, module, name, usual_shared_bytes - entry.shared_bytes});
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
    return call([&] {
        const Function& function = live(state.functions, handle);
        switch (attribute) {
        case CU_FUNC_ATTRIBUTE_PTX_VERSION: *value = settings.code_architecture; break;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function.max_dynamic_bytes; break;
        default: insist(false, "the stand-in lacks that attribute");
        }
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    return call([&] {
        Function& function = live(state.functions, handle);
        if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
            insist(value >= -1 && value <= 100, "a carve-out is a percentage");
            function.carve_out = value;
        } else {
            insist(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "the stand-in lacks that attribute");
            if (value < 0 || value + function.shared_bytes > most_shared_bytes) throw CUDA_ERROR_INVALID_VALUE;
            function.max_dynamic_bytes = value;
        }
    });
}

extern "C" CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t* offset, size_t* size) {
    return call([&] {
        insist(index == 0, "a kernel has one parameter");
        *offset = 0;
        *size = live(state.functions, handle).argument_bytes;
    });
}

// ---- Streams

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call([&] {
        insist(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the host program's");
        *stream = add(state.streams, {current_card()});
    });
}

CUresult cuStreamDestroy(CUstream handle) {
    const auto body = [&] {
        const Stream& stream = live(state.streams, handle);
        insist(stream.pending.empty() && !stream.capture, "the stream is still in use");
        state.streams.erase(handle);
    };
    return call(body, Failing::never);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** parameters, void** extra) {
    return call([&] {
        Stream& stream = live(state.streams, config->hStream);
        const Function& function = live(state.functions, handle);
        insist_fits(*config, function);
        const bool early = starts_early(*config);
        insist(!early || settings.code_architecture >= 90, function.name, " would not wait for the kernel before it");
        insist(!early || !stream.capture || settings.driver_version >= 12030,
               "graphs have no early starts before 12.3");
        insist(parameters && parameters[0] && !extra, "the arguments are missing");

        const auto* arguments = static_cast<const char*>(parameters[0]);
        auto& launches = stream.capture ? stream.capture->launches : stream.pending;
        launches.push_back({handle, {arguments, arguments + function.argument_bytes}, early});
        counts.launches += !stream.capture;
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
    return call([&] {
        Stream& stream = live(state.streams, handle);
        insist(!stream.capture && bytes % 16 == 0, "the stand-in uploads whole cells, outside graphs");
        const auto* const start = static_cast<const std::byte*>(from);
        const auto found = std::ranges::find_if(state.blocks, [&](const auto& entry) {
            const Block& block = entry.second;
            return block.pinned && start >= block.bytes && start < block.bytes + block.size;
        });
        insist(found != state.blocks.end(), "an upload from memory that is not pinned would not run by itself");
        const CUdeviceptr mapped = found->first + (start - found->second.bytes);
        stream.pending.push_back(
            {{}, {}, false, llama::gpu::CopyArguments{mapped, to, static_cast<uint32_t>(bytes / 16), 0}});
    });
}

CUresult cuStreamSynchronize(CUstream handle) {
    // Even a wait that fails leaves nothing running.
    std::vector<Launch> launches;
    const auto take = [&] {
        Stream& stream = live(state.streams, handle);
        insist(!stream.capture, "the stream is being captured");
        insist_spares_captures();
        launches = std::exchange(stream.pending, {});
        ++counts.waits;
    };
    if (const CUresult result = call(take, Failing::never); result != CUDA_SUCCESS) return result;
    return call([&] { std::ranges::for_each(launches, run); });
}

// ---- Graphs

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return call([&] {
        Stream& stream = live(state.streams, handle);
        insist(!stream.capture, "the stream is being captured");
        insist(mode != CU_STREAM_CAPTURE_MODE_GLOBAL, "the capture would bar other threads from allocating");
        stream.capture = {stream.card};
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    // Even a call that fails ends the capture.
    std::optional<Graph> captured;
    const auto take = [&] {
        captured = std::exchange(live(state.streams, handle).capture, std::nullopt);
        insist(captured.has_value(), "the stream is not being captured");
        if (settings.spoils_captures) throw CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    };
    if (const CUresult result = call(take, Failing::never); result != CUDA_SUCCESS) return result;
    return call([&] { *graph = add(state.graphs, *captured); });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call([&] { remove(state.graphs, graph); }, Failing::never);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
    return call([&] {
        insist(flags == 0, "the stand-in knows no flags");
        *executable = add(state.executables, live(state.graphs, graph));
        ++counts.graphs;
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call([&] { remove(state.executables, executable); }, Failing::never);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    return call([&] {
        Stream& stream = live(state.streams, handle);
        insist(!stream.capture, "the stream is being captured");
        std::ranges::copy(live(state.executables, executable).launches, std::back_inserter(stream.pending));
        ++counts.graph_launches;
    });
}
