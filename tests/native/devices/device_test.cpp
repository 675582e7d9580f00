// What gpu/device.h promises, on each device of one plug-in: device-tests MODULE.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

#include "harness.h"

using namespace llama;
using namespace llama::test;
using gpu::Place;

namespace {

gpu::Driver* driver;
int device_index;

std::shared_ptr<gpu::Device> open_device() { return driver->open(device_index); }

// Each launch reads what the last wrote, and overwrites what the last read.
void relay_often(gpu::Device& device, uint32_t seed) {
    const Words input(device, Place::host), output(device, Place::host);
    const Words near(device, Place::device), far(device, Place::device);
    std::vector launches = {copying(input, near)};
    for (int i = 0; i < 20; ++i)
        launches.insert(launches.end(), {copying(near, far), copying(0, near.memory->address), copying(far, near)});
    launches.push_back(copying(near, output));

    const auto queue = device.make_queue();
    const auto recording = queue->record(launches);
    launches.clear();
    for (uint32_t turn = 0; turn < 10; ++turn) {
        input.count_from(seed + turn);
        run(*queue, *recording);
        output.check_counts_from(seed + turn);
    }
}

} // namespace

TEST(a_recording_runs_in_order_and_again) { relay_often(*open_device(), 1); }

TEST(threads_share_a_device) {
    std::vector<std::future<void>> threads;
    for (uint32_t i = 0; i < 3; ++i)
        threads.push_back(std::async(std::launch::async, [i] { relay_often(*open_device(), i << 20); }));
    for (auto& thread : threads) thread.get();
}

TEST(a_queue_sees_what_another_finished_and_may_change_threads) {
    const auto device = open_device();
    const Words input(*device, Place::host), middle(*device, Place::device), output(*device, Place::host);
    const auto first = device->make_queue(), second = device->make_queue();
    input.count_from(7);
    run(*first, copying(input, middle));
    std::async(std::launch::async, [&] { run(*second, copying(middle, output)); }).get();
    output.check_counts_from(7);
}

TEST(a_recording_may_be_empty) {
    const auto device = open_device();
    const auto queue = device->make_queue();
    run(*queue, *queue->record({}));
}

TEST(memory_is_aligned) {
    const auto device = open_device();
    std::vector<std::unique_ptr<gpu::Memory>> held;
    for (const Place place : {Place::device, Place::host}) {
        for (const size_t bytes : {0, 1, 100, 300, 5000}) {
            const gpu::Memory& memory = *held.emplace_back(device->allocate(bytes, place));
            CHECK(memory.address != 0 && memory.address % 256 == 0, bytes);
            CHECK((memory.host != nullptr) == (place == Place::host), bytes);
        }
    }
}

TEST(an_allocation_counts_against_free_memory) {
    constexpr size_t bytes = 256 << 20;
    const auto device = open_device();
    const size_t before = driver->free_bytes(device_index);
    CHECK(before <= driver->devices()[device_index].total_bytes, before);
    const auto memory = device->allocate(bytes, Place::device);
    // Some drivers count memory only once it is used.
    const auto queue = device->make_queue();
    std::vector<gpu::Launch> clearing;
    for (size_t at = 0; at < bytes; at += Words::bytes) clearing.push_back(copying(0, memory->address + at));
    run(*queue, *queue->record(clearing));
    const size_t after = driver->free_bytes(device_index);
    // A software device may report what the whole host has left, which other processes move.
    const bool is_software = driver->devices()[device_index].kind == gpu::DeviceInfo::Kind::software;
    CHECK(is_software || after + bytes / 2 < before, before, " then ", after);
}

TEST(running_out_of_memory_is_an_error_that_passes) {
    const auto device = open_device();
    for (const size_t bytes : {size_t{1} << 44, SIZE_MAX})
        check_refused("out of memory", [&] { device->allocate(bytes, Place::device); });
    relay_often(*device, 3);
}

TEST(a_bad_launch_is_an_error) {
    const auto device = open_device();
    const auto queue = device->make_queue();
    const Words words(*device, Place::device);
    const auto check_bad = [&](auto spoil) {
        gpu::Launch launch = copying(0, words.memory->address);
        spoil(launch);
        check_refused(launch.kernel, [&] { run(*queue, launch); });
    };
    check_bad([](gpu::Launch& launch) { launch.kernel = "absent"; });
    check_bad([](gpu::Launch& launch) { launch.groups[0] = 0; });
    check_bad([](gpu::Launch& launch) { launch.groups[1] = 65'536; });
    check_bad([](gpu::Launch& launch) { launch.arguments.resize(gpu::max_argument_bytes + 8); });
    check_refused("there is no", [&] { driver->open(static_cast<int>(driver->devices().size())); });
}

TEST(a_mapped_file_is_shared_from_within_a_page) {
    constexpr size_t lead = 48;
    const auto device = open_device();
    const Words output(*device, Place::host);
    output.count_from(11);
    std::FILE* const file = std::tmpfile();
    CHECK(file && pwrite(fileno(file), output.begin(), Words::bytes, lead) == ssize_t{Words::bytes});
    void* const mapping = mmap(nullptr, lead + Words::bytes, PROT_READ, MAP_SHARED, fileno(file), 0);
    std::fclose(file);
    CHECK(mapping != MAP_FAILED);

    if (const auto shared = device->share({static_cast<std::byte*>(mapping) + lead, Words::bytes})) {
        output.count_from(0);
        run(*device->make_queue(), copying(shared->address, output.memory->address));
        output.check_counts_from(11);
    }
    munmap(mapping, lead + Words::bytes);
}

TEST(a_forked_child_is_refused_and_does_not_hang) {
    const auto device = open_device();
    auto queue = device->make_queue();
    const Words words(*device, Place::device);
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        try {
            check_refused("fork", [&] { run(*queue, copying(0, words.memory->address)); });
        } catch (...) {
            _exit(1);
        }
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0, status);
}

// These go after the system's driver may have, as a program's global model would.
std::shared_ptr<gpu::Device> last_device;
std::unique_ptr<gpu::Memory> last_memory;
std::unique_ptr<gpu::Queue> last_queue;

int main(int argc, char** argv) {
    CHECK(argc == 2, "usage: device-tests MODULE");
    auto* const find_driver = symbol_of<gpu::FindDriver>(argv[1], gpu::find_driver_symbol);
    CHECK(!find_driver("another version"));
    driver = find_driver(LLAMA_VERSION);
    CHECK(driver);
    if (driver->devices().empty()) {
        CHECK(!driver->remark().empty());
        std::puts(driver->remark().c_str());
        return skipped;
    }

    int failed = 0;
    for (; device_index < std::ssize(driver->devices()); ++device_index)
        failed += run_cases(driver->devices()[device_index].description);
    last_device = driver->open(0);
    last_memory = last_device->allocate(1, Place::device);
    last_queue = last_device->make_queue();
    return failed != 0;
}
