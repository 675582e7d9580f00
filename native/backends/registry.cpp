#include "backends/registry.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/error.h"

namespace llama {
namespace {

std::string in_lower_case(std::string_view name) {
    std::string lower(name);
    for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return lower;
}

const Backend* host_named(std::string_view name) {
    const std::string lower = in_lower_case(name);
    if (lower == "cpu" || lower == "none") return &cpu::backend();
    return lower == "reference" ? &reference::backend() : nullptr;
}

int gpu_score(const Gpu& gpu) { return gpu.backend->score(); }

bool same_card(const Gpu& a, const Gpu& b) {
    if (a.driver == b.driver) return a.index == b.index;
    return a.info().uuid == b.info().uuid && std::ranges::any_of(a.info().uuid, std::identity());
}

// Schedulers share out NVIDIA's cards through a variable that only CUDA heeds.
bool is_withheld(const Gpu& gpu) {
    if (!std::getenv("CUDA_VISIBLE_DEVICES") || gpu.driver->name() == "cuda") return false;
    const auto begins_name = [&](const char* brand) { return gpu.info().description.starts_with(brand); };
    return std::ranges::any_of(std::array{"NVIDIA", "Tesla", "Quadro"}, begins_name);
}

// `number` is what follows the API in the name.
const Gpu& gpu_of(std::string_view api, std::string_view number, std::string_view name) {
    const auto& [gpus, remark] = plug_in(api);
    if (gpus.empty()) fail(Status::backend, "there is no device ", quote(name), ": ", remark);
    if (number.empty()) return *std::ranges::max_element(gpus, {}, gpu_score);

    if (number.starts_with(':')) number.remove_prefix(1);
    size_t index = 0;
    const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
    if (error == std::errc() && end == number.data() + number.size() && index < gpus.size()) return gpus[index];
    std::string present;
    for (const Gpu& gpu : gpus) present += concat(present.empty() ? "" : ", ", gpu.name);
    fail(Status::backend, "there is no device ", quote(name), " (available: ", present, ")", remark.empty() ? "" : ": ",
         remark);
}

const Gpu& gpu_named(std::string_view name) {
    const std::string lower = in_lower_case(name);
    for (const std::string_view api : gpu_apis) {
        if (lower.starts_with(api)) return gpu_of(api, std::string_view(lower).substr(api.size()), name);
    }
    if (lower.starts_with("mtl")) return gpu_of("metal", std::string_view(lower).substr(3), name);
    std::string present;
    for (const Backend* backend : all_backends()) present += concat(present.empty() ? "" : ", ", backend->name());
    fail(Status::backend, "there is no device ", quote(name), " (available: ", present, ")");
}

std::vector<const Gpu*> gpus_named(std::string_view names) {
    std::vector<const Gpu*> gpus;
    for (size_t begin = 0, end; begin <= names.size(); begin = end + 1) {
        end = std::min(names.find(',', begin), names.size());
        const std::string_view name = names.substr(begin, end - begin);
        if (host_named(name)) {
            fail(Status::invalid_argument, "a list of devices names only GPUs, not ", quote(name),
                 ": the CPU takes what they do not");
        }
        const Gpu& gpu = gpu_named(name);
        if (std::ranges::any_of(gpus, [&](const Gpu* other) { return same_card(gpu, *other); })) {
            fail(Status::invalid_argument, quote(names), " names one card twice");
        }
        gpus.push_back(&gpu);
    }
    return gpus;
}

Devices devices_named(std::string_view names, bool wants_gpus) {
    if (const Backend* const host = host_named(names)) return {host};
    Devices devices{&cpu::backend(), {}, !names.empty()};
    if (devices.are_named || wants_gpus) devices.gpus = devices.are_named ? gpus_named(names) : best_gpus(all_gpus());
    if (!wants_gpus) devices.gpus.clear();
    return devices;
}

} // namespace

const Backend& find_backend(std::string_view name) {
    const Backend* const host = host_named(name);
    return host ? *host : *gpu_named(name).backend;
}

std::vector<const Backend*> all_backends() {
    std::vector<const Backend*> backends{&cpu::backend(), &reference::backend()};
    for (const Gpu* gpu : all_gpus()) backends.push_back(gpu->backend.get());
    return backends;
}

std::vector<const Gpu*> all_gpus() {
    std::vector<const Gpu*> gpus;
    for (const std::string_view api : gpu_apis) {
        for (const Gpu& gpu : plug_in(api).gpus) gpus.push_back(&gpu);
    }
    return gpus;
}

std::vector<const Gpu*> best_gpus(std::vector<const Gpu*> gpus) {
    std::erase_if(gpus, [](const Gpu* gpu) { return is_withheld(*gpu); });
    std::ranges::stable_sort(gpus, std::greater(), [](const Gpu* gpu) { return gpu_score(*gpu); });
    std::vector<const Gpu*> best;
    for (const Gpu* gpu : gpus) {
        if (gpu_score(*gpu) < 0 || (!best.empty() && gpu->info().kind != gpu::DeviceInfo::Kind::discrete)) break;
        if (std::ranges::none_of(best, [&](const Gpu* other) { return same_card(*gpu, *other); })) best.push_back(gpu);
    }
    return best;
}

Devices find_devices(std::string_view names, bool wants_gpus) {
    const char* const preset = std::getenv("LLAMA_DEVICE");
    if (!names.empty() || !preset || !*preset) return devices_named(names, wants_gpus);
    try {
        return devices_named(preset, wants_gpus);
    } catch (const Error& error) { // Whoever reads this gave no name.
        fail(error.status(), "LLAMA_DEVICE is set, but ", error.what());
    }
}

} // namespace llama
