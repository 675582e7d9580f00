#include "backends/placement/placement.h"

#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/placement/split_residence.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"

namespace llama::placement {
namespace {

constexpr size_t mebibyte = size_t{1} << 20;

std::string in_mebibytes(size_t bytes) { return concat(divide_up(bytes, mebibyte), " MiB"); }
std::string counted(int count, const char* noun) { return concat(count, " ", noun, count == 1 ? "" : "s"); }

size_t room_on(const Gpu& gpu, size_t budget) {
    const size_t room = room_in(gpu.info().total_bytes, gpu.free_bytes());
    return budget > 0 ? std::min(room, budget) : room;
}

// A GPU that another program has taken, or that cannot load the kernels, is an error only if it was named.
bool tries_on(const Gpu& gpu, const Request& request, auto action) try {
    action();
    return true;
} catch (const Error& error) {
    if (request.devices.are_named || !error.is_of_device()) throw;
    log(LogLevel::warning, gpu.name, " is passed over: ", error.what());
    return false;
}

// Opens the GPUs that the plan uses. If one fails, it has no room, and the plan must be made again.
bool open_gpus(const Plan& plan, const Request& request, std::span<size_t> room,
               std::vector<std::shared_ptr<gpu::Device>>& opened) {
    for (size_t i = 0; i < room.size(); ++i) {
        const Gpu& gpu = *request.devices.gpus[i];
        if (std::ranges::count(plan.sites, static_cast<Site>(i + 1)) == 0) continue;
        if (tries_on(gpu, request, [&] { opened.push_back(gpu.driver->open(gpu.index)); })) continue;
        room[i] = 0;
        return false;
    }
    return true;
}

std::vector<const Backend*> backends_of(const Devices& devices) {
    std::vector<const Backend*> backends{devices.host};
    for (const Gpu* gpu : devices.gpus) backends.push_back(gpu->backend.get());
    return backends;
}

Wishes wishes_of(const Request& request) {
    Wishes wishes = request.wishes;
    const auto is_integrated = [](const Gpu* gpu) { return gpu->info().kind == gpu::DeviceInfo::Kind::integrated; };
    if (std::ranges::any_of(request.devices.gpus, is_integrated)) wishes.forgo_hosting();
    return wishes;
}

// A GPU that was asked for by name must be of some use.
void check_shortfall(const Plan& plan, std::span<const size_t> room, const Request& request) {
    const int n_placed = plan.n_gpu_layers();
    if (n_placed == plan.n_layers_wanted) return;

    std::string free;
    for (size_t gpu = 0; gpu < room.size(); ++gpu) {
        free += concat(gpu > 0 ? " and " : "", request.devices.gpus[gpu]->name, " has ",
                       room[gpu] < mebibyte ? counted(static_cast<int>(room[gpu]), "byte")
                                            : concat(room[gpu] / mebibyte, " MiB"));
    }
    const std::string why =
        concat(" beside a context of ", request.wishes.context.n_ctx, " tokens: ", free, " to give");
    if (n_placed == 0 && request.devices.are_named) fail(Status::device_memory, "not one layer fits", why);
    if (n_placed == 0 || request.wishes.n_gpu_layers != Wishes::all) {
        log(LogLevel::warning, "only ", n_placed, " of ", counted(plan.n_layers_wanted, "layer"), " fit", why);
    }
}

// Devices with nothing to do are never opened, and one that has everything needs no split.
std::unique_ptr<Residence> load(const Graph& graph, std::vector<Site> sites, std::span<const Backend* const> backends,
                                const LoadOptions& options) {
    std::vector<const Backend*> used{backends[host]};
    for (Site site = host + 1; site < std::ssize(backends); ++site) {
        if (std::ranges::count(sites, site) == 0) continue;
        std::ranges::replace(sites, site, static_cast<Site>(used.size()));
        used.push_back(backends[site]);
    }
    const size_t n_busy = used.size() - (std::ranges::count(sites, host) == 0);
    return n_busy <= 1 ? used.back()->load(graph, options) : load_split(graph, sites, used, options);
}

std::string summary_of(const Plan& plan, std::span<const Backend* const> backends, const Residence& residence) {
    const bool is_shared = std::ranges::count(plan.parts, 0, &Plan::Part::n_layers) + 1 < std::ssize(plan.parts) ||
                           plan.parts[plan.output].n_layers == 0;
    std::string line;
    for (Site site = host; site < std::ssize(plan.parts); ++site) {
        const Plan::Part& part = plan.parts[site];
        if (part.n_layers == 0 && site != plan.output) continue;
        line += line.empty() ? "" : ", ";
        if (part.n_layers > 0) line += counted(part.n_layers, "layer");
        if (is_shared && site == plan.output) line += part.n_layers > 0 ? " and the output" : "the output";
        line += concat(" on ", backends[site]->name(), " (", backends[site]->description());
        line += site == host ? ")" : concat(", ", in_mebibytes(part.weight_bytes), " of weights)");
    }
    if (plan.n_host_expert_layers > 0) {
        line += concat(", the experts of ", counted(plan.n_host_expert_layers, "layer"), " on cpu");
    }
    int n_matrices = 0;
    for (const Plan::Part& part : plan.parts) n_matrices += part.hosted.n_dense_matrices;
    if (n_matrices > 0)
        line += concat(", ", n_matrices, n_matrices == 1 ? " dense matrix" : " dense matrices", " on cpu");
    line += residence.remark();
    for (const auto& [obstacle, n_ops] : plan.obstacles)
        line += concat(", ", counted(n_ops, "op"), " on cpu (a GPU cannot run ", obstacle, ")");
    return line;
}

} // namespace

Placement::Placement(const Graph& graph, const Graph* draft_head, const Request& request, const LoadOptions& options)
    : context_(request.wishes.context) {
    for (const Gpu* gpu : request.devices.gpus) {
        size_t& room = room_.emplace_back();
        tries_on(*gpu, request, [&] { room = room_on(*gpu, options.budget); });
    }
    const int main_gpu = request.wishes.main_gpu;
    const bool has_room =
        request.projector_bytes > 0 && !room_.empty() && request.projector_bytes <= room_[main_gpu] / 2;
    if (has_room) room_[main_gpu] -= request.projector_bytes;
    std::vector<std::shared_ptr<gpu::Device>> opened; // until the residence holds them
    do plan_ = make_plan(graph, room_, wishes_of(request), draft_head);
    while (!open_gpus(plan_, request, room_, opened));
    check_shortfall(plan_, room_, request);
    std::vector<const Backend*> backends = backends_of(request.devices);
    projector_backend_ = backends[has_room && room_[main_gpu] > 0 ? main_gpu + 1 : host];
    std::vector<std::unique_ptr<Backend>> hosting;
    for (Site site = host + 1; site < std::ssize(backends); ++site) {
        const Gpu& gpu = *request.devices.gpus[site - 1];
        const gpu::Hosting& own = plan_.parts[site].hosted.hosting;
        if (own.matrices.empty()) continue;
        hosting.push_back(gpu::make_hosting_backend(*gpu.driver, gpu.index, gpu.name, *backends[host], own));
        backends[site] = hosting.back().get();
    }
    residence_ = load(graph, plan_.sites, backends, options);
    summary_ = summary_of(plan_, backends, *residence_);
    if (request.projector_bytes > 0) summary_ += concat(", the projector on ", projector_backend_->name());
}

int Placement::longest_context(int most, Type key_type, Type value_type, bool whole_windows) const {
    Demand context = context_;
    context.n_ctx = most;
    context.key_type = key_type;
    context.value_type = value_type;
    context.whole_windows = whole_windows;
    return placement::longest_context(plan_, room_, context);
}

} // namespace llama::placement
