#include "backends/plug_in.h"

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "backends/gpu/backend.h"
#include "base/error.h"
#include "base/module.h"
#include "base/path.h"

namespace llama {
namespace {

size_t rank_of(std::string_view api) { return std::ranges::find(gpu_apis, api) - gpu_apis.begin(); }

// The CPU scores 0. The kind of card counts for more than the API.
int score_of(gpu::DeviceInfo::Kind kind, std::string_view api) {
    if (kind == gpu::DeviceInfo::Kind::software) return -1;
    return (kind == gpu::DeviceInfo::Kind::discrete ? 200 : 100) - static_cast<int>(rank_of(api));
}

std::vector<std::filesystem::path> module_folders() {
    std::vector<std::filesystem::path> folders;
    if (const auto named = path_in_environment("LLAMA_BACKEND_PATH"); !named.empty()) folders.push_back(named);
    if (const std::string library = own_module_path(); !library.empty()) {
        folders.push_back(std::filesystem::absolute(path_of(library)).parent_path());
    }
    return folders;
}

std::string find_module(std::string_view api) {
    for (const std::filesystem::path& folder : module_folders()) {
        const std::filesystem::path path = folder / concat("libllama-engine-", api, module_suffix);
        if (std::error_code ignored; std::filesystem::exists(path, ignored)) return text_of(path);
    }
    fail(Status::backend, "this build has no ", api, " plug-in");
}

gpu::Driver& load_driver(std::string_view api) {
    const std::string path = find_module(api);
    const auto [module, why_not] = open_module(path);
    if (!module) fail(Status::backend, "its plug-in does not load: ", why_not);
    auto* const find_driver = reinterpret_cast<gpu::FindDriver*>(find_symbol(module, gpu::find_driver_symbol));
    gpu::Driver* const driver = find_driver ? find_driver(LLAMA_VERSION) : nullptr;
    if (!driver) fail(Status::backend, "'", path, "' is not a plug-in of version ", LLAMA_VERSION);
    if (driver->name() != api) fail(Status::backend, "'", path, "' is the plug-in for ", driver->name());
    return *driver;
}

PlugIn load_plug_in(std::string_view api) {
    try {
        return plug_in_for(load_driver(api));
    } catch (const std::runtime_error& error) {
        return {{}, error.what()};
    }
}

} // namespace

const PlugIn& plug_in(std::string_view api) {
    struct Slot {
        std::once_flag once;
        PlugIn loaded;
    };
    // Not destroyed at exit, when a model may still be alive and its driver already gone.
    static auto& slots = *new std::array<Slot, gpu_apis.size()>;
    Slot& slot = slots.at(rank_of(api));
    std::call_once(slot.once, [&] { slot.loaded = load_plug_in(api); });
    return slot.loaded;
}

PlugIn plug_in_for(gpu::Driver& driver) {
    PlugIn found{{}, driver.remark()};
    for (int index = 0; index < std::ssize(driver.devices()); ++index) {
        const int score = score_of(driver.devices()[index].kind, driver.name());
        const std::string name = concat(driver.name(), ":", index);
        found.gpus.push_back({&driver, index, name, gpu::make_backend(driver, index, name, score)});
    }
    if (found.gpus.empty() && found.remark.empty()) found.remark = "its driver lists no device";
    return found;
}

} // namespace llama
