#include <algorithm>

#include "backends/cpu/tiers.h"
#include "backends/placement/sites.h"
#include "backends/registry.h"
#include "base/machine.h"
#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

namespace {

llama_device describe_cpu() {
    static const std::string description = cpu_name();
    llama_device device{};
    device.name = "cpu";
    device.description = description.c_str();
    device.tier = cpu::chosen_tier().name;
    device.total_bytes = total_memory();
    device.free_bytes = usable_memory().value_or(0);
    device.kind = LLAMA_DEVICE_KIND_CPU;
    device.n_cores = usable_cores();
    return device;
}

llama_device describe_gpu(const Gpu& gpu) {
    using enum gpu::DeviceInfo::Kind;
    llama_device device{};
    device.name = gpu.name.c_str();
    device.description = gpu.info().description.c_str();
    device.total_bytes = gpu.info().total_bytes;
    device.kind = gpu.info().kind == discrete     ? LLAMA_DEVICE_KIND_DISCRETE
                  : gpu.info().kind == integrated ? LLAMA_DEVICE_KIND_INTEGRATED
                                                  : LLAMA_DEVICE_KIND_SOFTWARE;
    try {
        device.free_bytes = gpu.free_bytes();
    } catch (const Error&) { // A card that is full or taken must not hide the others.
    }
    return device;
}

// For null, of the CPU. None is if LLAMA_DEVICE names an absent one, and a list is then most wanted.
bool is_default(const Gpu* gpu) {
    try {
        const std::vector<const Gpu*> chosen = find_devices("").gpus;
        return gpu ? std::ranges::count(chosen, gpu) > 0 : chosen.empty();
    } catch (const Error&) {
        return false;
    }
}

} // namespace

bool llama_supports_gpu_offload(void) {
    return guard(false, [] { return !find_devices("").gpus.empty(); });
}

size_t llama_max_devices(void) { return placement::max_gpus; }

int32_t llama_device_count(void) {
    return guard(-1, [] { return static_cast<int32_t>(all_gpus().size()) + 1; });
}

llama_status llama_device_get(int32_t i, llama_device* device) {
    return guard_status([&] {
        const std::vector<const Gpu*> gpus = all_gpus();
        if (i < 0 || i > std::ssize(gpus)) fail(Status::invalid_argument, "i must be 0 to ", gpus.size(), ", not ", i);
        const Gpu* const gpu = i > 0 ? gpus[i - 1] : nullptr;
        *not_null(device, "device") = gpu ? describe_gpu(*gpu) : describe_cpu();
        device->is_default = is_default(gpu);
    });
}

const char* llama_backend_name(int32_t i) { return i >= 0 && i < std::ssize(gpu_apis) ? gpu_apis[i].data() : nullptr; }

const char* llama_backend_remark(int32_t i) {
    return guard_pointer([&] {
        if (!llama_backend_name(i)) fail(Status::invalid_argument, "there is no backend ", i);
        return plug_in(gpu_apis[i]).remark.c_str();
    });
}
