// What a GPU's plug-in provides: memory, and a way to run lists of kernels. All else, copies too, is built on that.
// A failure is thrown as an Error with Status::backend, or Status::device_memory if less might have fitted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace llama::gpu {

// As kernels see it.
using Address = uint64_t;

// One allocation, aligned to 256 bytes, with any contents. It must outlive the launches that touch it.
class Memory {
public:
    virtual ~Memory() = default;

    Address address = 0;
    std::byte* host = nullptr; // null for Place::device
};

enum class Place {
    device,
    host, // pinned, cached and coherent: kernels see what was written before submit, and the host sees theirs after
          // wait
};

inline constexpr uint32_t group_threads = 128; // in every shared kernel
inline constexpr uint32_t max_groups = 65'535; // along one axis
inline constexpr size_t max_argument_bytes = 1024;

// A kernel sees all that earlier launches on its queue wrote. Where launches overlap, a recording's first is over
// before any other begins, so that twins may read the batch's tables early.
struct Launch {
    std::string_view kernel;
    uint32_t variant = 0;                       // its specialization constant, where the API has them
    std::array<uint32_t, 3> groups = {1, 1, 1}; // each 1 to max_groups. With Traits::twins the first may be more
    std::vector<std::byte> arguments = {};      // one struct of kernels/arguments.h
    // Only twins have others.
    uint32_t threads = group_threads;
    uint32_t shared_bytes = 0;
};

// Launches made ready to be submitted any number of times, once at a time. Its queue outlives it.
class Recording {
public:
    virtual ~Recording() = default;
};

// From pinned memory to the device's.
struct Upload {
    const std::byte* from;
    Address to;
    size_t bytes;
};

// One thread uses a queue at a time, though not always the same one.
class Queue {
public:
    virtual ~Queue() = default;
    virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) = 0;
    // Each submit is followed by a wait before the next. If either throws, nothing is still running.
    virtual void submit(Recording& recording) = 0;
    // As submit, for copies that take no processor from kernels. False, with nothing begun, if the device has none.
    virtual bool submit_uploads(std::span<const Upload>) { return false; }
    virtual void wait() = 0;
};

struct Traits {
    size_t max_allocation;
    int n_processors;                 // or a guess
    bool twins = false;               // it has the faster kernels of cuda/kernels/
    uint32_t max_shared_bytes = 0;    // for a group of those
    size_t max_recordings = SIZE_MAX; // that one queue should keep
};

// Threads may share it. It outlives its memory and its queues.
class Device {
public:
    virtual ~Device() = default;
    virtual Traits traits() const = 0;
    virtual std::unique_ptr<Memory> allocate(size_t bytes, Place place) = 0;
    // Lets kernels read part of a mapped file where it lies, at any alignment. Null if the device cannot.
    virtual std::unique_ptr<Memory> share(std::span<const std::byte>) { return nullptr; }
    virtual std::unique_ptr<Queue> make_queue() = 0;
    // For long copies, which the other queues' kernels should not have to wait behind.
    virtual std::unique_ptr<Queue> make_upload_queue() { return make_queue(); }
};

struct DeviceInfo {
    enum class Kind { discrete, integrated, software };

    std::string description; // the card's name
    Kind kind;
    size_t total_bytes;
    std::array<uint8_t, 16> uuid = {}; // the same through every API, or zeros
};

// One API's usable devices. Threads may share it, and it lasts as long as the process.
class Driver {
public:
    virtual ~Driver() = default;
    virtual std::string_view name() const = 0; // such as "cuda"
    virtual std::span<const DeviceInfo> devices() const = 0;
    // Why there are none, or why some were left out.
    virtual std::string remark() const = 0;
    virtual size_t free_bytes(int index) = 0;
    virtual std::shared_ptr<Device> open(int index) = 0;
};

// A plug-in exports this alone. It gives null unless the library's version is its own, and never throws.
using FindDriver = Driver*(const char* version);
inline constexpr char find_driver_symbol[] = "llama_gpu_driver";

} // namespace llama::gpu
