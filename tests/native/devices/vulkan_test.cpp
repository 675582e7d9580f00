// The Vulkan plug-in over a driver that fails: vulkan-tests MODULE FAULTY_LOADER.
#include <sys/wait.h>
#include <unistd.h>

#include "faults.h"
#include "harness.h"

using namespace llama;
using namespace llama::test;
using gpu::Place;

namespace {

gpu::Driver* driver;
Faults* faults;

// A process lists its devices once, so this is for a child that has not yet.
bool leaves_out_a_device_that_lacks_a_feature(gpu::FindDriver* find_driver) {
    const pid_t child = fork();
    if (child == 0) {
        faults->hides_int64 = true;
        const gpu::Driver& lacking = *find_driver(LLAMA_VERSION);
        _exit(!lacking.devices().empty() || !lacking.remark().ends_with("is left out: it lacks shaderInt64"));
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

} // namespace

TEST(a_full_device_is_an_error_that_passes) {
    const auto device = driver->open(0);
    *faults = {.n_failing_allocations = 1};
    check_refused("the device is out of memory", [&] { device->allocate(1, Place::device); });
    device->allocate(1, Place::device);
}

TEST(arguments_go_to_the_host_when_the_mapped_window_is_full) {
    const auto device = driver->open(0);
    const Words input(*device, Place::host), output(*device, Place::host);
    input.count_from(5);
    *faults = {.n_failing_allocations = 1};
    run(*device->make_queue(), copying(input, output));
    output.check_counts_from(5);
}

TEST(uploads_share_their_lane_with_no_other_queue) {
    const auto device = driver->open(0);
    const Words words(*device, Place::device);
    const auto lane_of = [&](const std::unique_ptr<gpu::Queue>& queue) {
        run(*queue, copying(0, words.memory->address));
        return faults->last_queue;
    };
    *faults = {};
    const uint32_t for_uploads = lane_of(device->make_upload_queue());
    for (int i = 0; i < 4; ++i) CHECK(lane_of(device->make_queue()) != for_uploads, i);
}

TEST(a_lost_device_is_an_error) {
    const auto device = driver->open(0);
    const auto queue = device->make_queue();
    const Words words(*device, Place::device);
    for (const Faults fault : {Faults{.submit = VK_ERROR_DEVICE_LOST}, Faults{.wait = VK_ERROR_DEVICE_LOST}}) {
        *faults = fault;
        check_refused("the device was lost", [&] { run(*queue, copying(0, words.memory->address)); });
        queue->wait();
    }
    *faults = {};
}

TEST(nothing_still_runs_after_a_failed_wait) {
    const auto device = driver->open(0);
    const auto queue = device->make_queue();
    const Words input(*device, Place::host), middle(*device, Place::device), output(*device, Place::host);
    input.count_from(9);
    output.count_from(0);
    std::vector launches(200, copying(input, middle));
    launches.push_back(copying(middle, output));
    const auto recording = queue->record(launches);
    *faults = {.wait = VK_ERROR_OUT_OF_HOST_MEMORY};
    check_refused("the host is out of memory", [&] { run(*queue, *recording); });
    *faults = {};
    output.check_counts_from(9);
}

int main(int argc, char** argv) {
    CHECK(argc == 3, "usage: vulkan-tests MODULE FAULTY_LOADER");
    faults = symbol_of<Faults>(argv[2], "faults");
    auto* const find_driver = symbol_of<gpu::FindDriver>(argv[1], gpu::find_driver_symbol);
    const bool left_out = leaves_out_a_device_that_lacks_a_feature(find_driver);
    driver = find_driver(LLAMA_VERSION);
    if (driver->devices().empty()) {
        std::puts(driver->remark().c_str());
        return skipped;
    }
    CHECK(left_out);
    return run_cases(driver->devices()[0].description) != 0;
}
