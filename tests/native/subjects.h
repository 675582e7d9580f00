// What the op tests hold against the reference: each CPU tier, and each GPU in each way that it can work.
#pragma once

#include <cstdlib>
#include <cstring>
#include <deque>

#include "backends/cpu/tiers.h"
#include "backends/gpu/backend.h"
#include "backends/registry.h"
#include "environment.h"

namespace llama::test {

struct Subject {
    std::string name;
    const Backend* backend;
    const char* tier = nullptr;               // of the CPU
    bool in_halves = false;                   // it rounds the factors of products, and attention's, to halves
    std::shared_ptr<gpu::Device> device = {}; // held open, so that it compiles each kernel once

    const Backend& chosen() const {
        if (tier) set_variable("LLAMA_CPU_TIER", tier);
        return *backend;
    }
};

// A GPU without twins, that reads weights as they lie in a file, or has to cut large ones into parts.
class AlteredDriver final : public gpu::Driver {
public:
    AlteredDriver(const Gpu& gpu, bool shares, size_t max_allocation)
        : gpu_(gpu), shares_(shares), max_allocation_(max_allocation) {}

    std::string_view name() const override { return gpu_.driver->name(); }
    std::span<const gpu::DeviceInfo> devices() const override { return {&gpu_.info(), 1}; }
    std::string remark() const override { return ""; }
    size_t free_bytes(int) override { return gpu_.free_bytes(); }
    std::shared_ptr<gpu::Device> open(int) override { return std::make_shared<Device>(*this); }

private:
    struct Device final : gpu::Device {
        explicit Device(const AlteredDriver& owner) : driver(owner), real(owner.gpu_.driver->open(owner.gpu_.index)) {}

        gpu::Traits traits() const override { return {driver.max_allocation_, real->traits().n_processors}; }
        std::unique_ptr<gpu::Queue> make_queue() override { return real->make_queue(); }
        std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
            return real->allocate(bytes, place);
        }

        std::unique_ptr<gpu::Memory> share(std::span<const std::byte> bytes) override {
            struct Copy : gpu::Memory {
                std::unique_ptr<gpu::Memory> whole;
            };
            if (!driver.shares_) return nullptr;
            constexpr size_t misalignment = 4;
            auto copy = std::make_unique<Copy>();
            copy->whole = real->allocate(bytes.size() + 2 * misalignment, gpu::Place::host);
            copy->address = copy->whole->address + misalignment;
            std::memcpy(copy->whole->host + misalignment, bytes.data(), bytes.size());
            return copy;
        }

        const AlteredDriver& driver;
        const std::shared_ptr<gpu::Device> real;
    };

    const Gpu& gpu_;
    const bool shares_;
    const size_t max_allocation_;
};

inline const Backend& altered(const Gpu& gpu, bool shares, size_t max_allocation = size_t{1} << 30) {
    static std::deque<AlteredDriver> drivers;
    static std::vector<std::unique_ptr<Backend>> backends;
    return *backends.emplace_back(
        gpu::make_backend(drivers.emplace_back(gpu, shares, max_allocation), 0, "altered", -1));
}

// $LLAMA_TEST_DEVICE keeps only "cpu", or the GPUs whose names begin with it.
inline bool is_tested(std::string_view name) {
    const char* const wanted = std::getenv("LLAMA_TEST_DEVICE");
    return !wanted || name.starts_with(wanted);
}

inline std::vector<const Gpu*> tested_gpus() {
    std::vector<const Gpu*> gpus = all_gpus();
    std::erase_if(gpus, [](const Gpu* gpu) { return !is_tested(gpu->backend->name()); });
    return gpus;
}

inline const std::vector<Subject>& subjects() {
    static const std::vector<Subject> all = [] {
        std::vector<Subject> found;
        for (const cpu::Kernels* tier : cpu::usable_tiers()) {
            if (is_tested("cpu")) found.push_back({tier->name, &find_backend("cpu"), tier->name});
        }
        for (const Gpu* gpu : tested_gpus()) {
            const std::string name(gpu->backend->name());
            const std::shared_ptr<gpu::Device> device = gpu->driver->open(gpu->index);
            const bool has_twins = device->traits().twins;
            found.push_back({name, gpu->backend.get(), nullptr, has_twins, device});
            if (has_twins) found.push_back({name + " without twins", &altered(*gpu, false)});
        }
        return found;
    }();
    return all;
}

} // namespace llama::test
