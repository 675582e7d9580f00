// The CUDA plug-in keeps the contract of backends/gpu/device.h, and the driver's rules.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/arguments.h"
#include "cases.h"

namespace llama::test {
namespace {

using gpu::Place;
using stand_in::counts;
using stand_in::settings;

gpu::Driver* find_driver(const char* version) {
    void* module = dlopen(LLAMA_CUDA_PLUG_IN, RTLD_NOW | RTLD_LOCAL);
    CHECK(module, dlerror());
    return reinterpret_cast<gpu::FindDriver*>(dlsym(module, gpu::find_driver_symbol))(version);
}

gpu::Driver& driver() { return *find_driver(LLAMA_VERSION); }

gpu::Launch copy(gpu::Address from, gpu::Address to, size_t bytes) {
    const gpu::CopyArguments arguments = {from, to, static_cast<uint32_t>(bytes / 16), gpu::group_threads};
    const auto raw = std::as_bytes(std::span(&arguments, 1));
    return {.kernel = "copy_cells", .arguments = {raw.begin(), raw.end()}};
}

// Three copies take some bytes to the device and back.
struct RoundTrip {
    static constexpr size_t bytes = 4096;

    explicit RoundTrip(int index = 0) : device(driver().open(index)) {}

    void run(int times = 1) {
        for (int i = 0; i < times; ++i) {
            std::memset(in->host, ++stamp, bytes);
            queue->submit(*recording);
            queue->wait();
            CHECK(std::memcmp(in->host, out->host, bytes) == 0);
        }
    }

    void run_once(const gpu::Launch& launch) {
        const auto alone = queue->record({&launch, 1});
        queue->submit(*alone);
        queue->wait();
    }

    std::shared_ptr<gpu::Device> device;
    std::unique_ptr<gpu::Memory> in = device->allocate(bytes, Place::host), out = device->allocate(bytes, Place::host),
                                 a = device->allocate(bytes, Place::device), b = device->allocate(bytes, Place::device);
    std::unique_ptr<gpu::Queue> queue = device->make_queue();
    std::vector<gpu::Launch> launches = {copy(in->address, a->address, bytes), copy(a->address, b->address, bytes),
                                         copy(b->address, out->address, bytes)};
    std::unique_ptr<gpu::Recording> recording = queue->record(launches);
    int stamp = 0;
};

// ---- Listing

TEST(another_version_gets_no_driver) {
    CHECK(!find_driver("0.0.0") && !find_driver(nullptr));
    CHECK(counts.calls == 0);
}

TEST(usable_cards_are_listed_without_a_context) {
    settings.cards = {{"V100", 70}, {"T4", 75, size_t{16} << 30}, {.name = "Barred", .prohibited = true}, {"H100", 90}};
    const auto devices = driver().devices();
    CHECK(driver().name() == "cuda" && devices.size() == 2 && counts.contexts == 0);
    CHECK(devices[0].description == "T4" && devices[0].total_bytes == size_t{16} << 30 && devices[0].uuid[15] == 2);
    CHECK(devices[1].description == "H100" && devices[1].kind == gpu::DeviceInfo::Kind::discrete);
    const std::string remark = driver().remark();
    CHECK(has(remark, "V100 is left out: it is sm_70") && has(remark, "Barred is left out"), remark);

    CHECK(driver().free_bytes(0) == size_t{16} << 30);
    const gpu::Traits traits = driver().open(0)->traits();
    CHECK(traits.twins && traits.n_processors == 132 && traits.max_allocation == size_t{16} << 30);
    for (const int index : {-1, 2}) CHECK(has(error_of([&] { driver().open(index); }), "no CUDA device"));
}

TEST(no_card_is_a_remark) {
    settings.cards.clear();
    CHECK(driver().devices().empty() && has(driver().remark(), "no GPU"), driver().remark());
}

TEST(an_old_driver_is_a_remark) {
    settings.driver_version = 11080;
    CHECK(driver().devices().empty() && has(driver().remark(), "too old: it supports CUDA 11.8"), driver().remark());
}

TEST(a_failure_while_listing_is_a_remark) {
    // The version, the start, the count, and ten questions about the card.
    for (int call = 1; call <= 13; ++call) {
        in_child([&] {
            settings.failing_call = call;
            CHECK(driver().devices().empty() && has(driver().remark(), "out of memory"), "call ", call);
        });
    }
    driver();
    CHECK(counts.calls == 13, counts.calls);
}

// ---- Memory

TEST(free_memory_follows_allocations) {
    const size_t total = settings.cards[0].total_bytes = 1 << 24;
    CHECK(driver().free_bytes(0) == total && stand_in::n_live_objects() == 0);
    const auto device = driver().open(0);
    CHECK(driver().open(0) == device);
    auto memory = device->allocate(total / 4, Place::device);
    CHECK(!memory->host && driver().free_bytes(0) == total / 4 * 3);

    const std::string error = error_of([&] { device->allocate(total, Place::device); });
    CHECK(has(error, "allocate 16 MiB on the device: out of memory"), error);
    memory.reset();
    CHECK(device->allocate(total, Place::device)->address != 0);
    for (const Place place : {Place::device, Place::host}) CHECK(device->allocate(0, place)->address != 0);
}

TEST(a_card_with_no_room_for_a_context_has_nothing_free) {
    driver();
    settings.failing_call = counts.calls + 1;
    CHECK(driver().free_bytes(0) == 0);
}

// ---- Recordings

TEST(a_recording_is_launched_then_captured_then_replayed) {
    RoundTrip trip;
    trip.run();
    CHECK(counts.launches == 3 && counts.graphs == 0 && counts.waits == 1);
    trip.run(9);
    CHECK(counts.launches == 3 && counts.graphs == 1 && counts.graph_launches == 9 && counts.waits == 10);

    const int calls = counts.calls;
    trip.run();
    CHECK(counts.calls == calls + 2);
}

TEST(a_recording_keeps_its_own_arguments) {
    RoundTrip trip;
    for (gpu::Launch& launch : trip.launches) std::ranges::fill(launch.arguments, std::byte{0});
    trip.run(3);
}

TEST(an_empty_recording_does_nothing) {
    RoundTrip trip;
    const auto empty = trip.queue->record({});
    for (int i = 0; i < 3; ++i) trip.queue->submit(*empty), trip.queue->wait();
    CHECK(counts.kernels.empty());
}

TEST(kernels_start_early_only_if_their_code_waits) {
    for (const int architecture : {75, 89, 90, 120}) {
        in_child([&] {
            settings.cards[0].architecture = 120;
            settings.code_architecture = architecture;
            RoundTrip().run(3);
            CHECK(counts.early_starts == (architecture >= 90 ? 3 : 0), "sm_", architecture);
        });
    }
}

TEST(kernels_start_in_turn_on_a_driver_whose_graphs_cannot_overlap_them) {
    driver();
    settings.driver_version = 12020;
    RoundTrip().run(3);
    CHECK(counts.early_starts == 0);
}

TEST(a_serial_queue_names_the_kernel_that_failed) {
    setenv("LLAMA_CUDA_SERIAL", "1", 1);
    RoundTrip trip;
    trip.run(3);
    CHECK(counts.graphs == 0 && counts.early_starts == 0);
    settings.failing_call = counts.calls + 2;
    settings.failure = CUDA_ERROR_ILLEGAL_ADDRESS;
    const std::string error = error_of([&] { trip.run(); });
    CHECK(has(error, "run the kernel copy_cells"), error);
}

TEST(a_kernel_gets_the_shared_memory_that_it_asks_for) {
    RoundTrip trip;
    gpu::Launch launch = trip.launches[0];
    for (const uint32_t kibibytes : {64, 50, 0}) {
        launch.shared_bytes = kibibytes << 10;
        trip.run_once(launch);
    }
    launch.shared_bytes = 1 << 20;
    CHECK(has(error_of([&] { trip.run_once(launch); }), "1048576 bytes of shared memory to the kernel copy_cells"));
}

TEST(an_unknown_kernel_or_the_wrong_arguments_are_errors) {
    RoundTrip trip;
    gpu::Launch launch = trip.launches[0];
    launch.arguments.resize(8);
    CHECK(has(error_of([&] { trip.run_once(launch); }), "takes 24 bytes of arguments, not 8"));
    launch.kernel = "absent";
    CHECK(has(error_of([&] { trip.run_once(launch); }), "no CUDA kernel named absent"));
    trip.run();
}

// ---- Sharing the process

TEST(the_host_programs_context_and_capture_are_undisturbed) {
    settings.cards.resize(2);
    settings.host_is_capturing = true;
    CUdevice device;
    CUcontext own, current;
    cuInit(0), cuDeviceGet(&device, 1), cuDevicePrimaryCtxRetain(&own, device), cuCtxPushCurrent(own);

    RoundTrip(0).run(3);
    RoundTrip(1).run(3);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    cuThreadExchangeStreamCaptureMode(&mode), cuCtxPopCurrent(&current);
    CHECK(current == own && mode == CU_STREAM_CAPTURE_MODE_GLOBAL && counts.contexts == 2);
    cuCtxGetCurrent(&current), cuDevicePrimaryCtxRelease(device);
    CHECK(current == nullptr);
}

TEST(a_spoiled_capture_is_tried_again) {
    RoundTrip trip;
    settings.spoils_captures = true;
    trip.run(3);
    settings.spoils_captures = false;
    trip.run(2);
    CHECK(counts.launches == 9 && counts.graphs == 1 && counts.graph_launches == 2);
}

TEST(any_thread_may_call) {
    settings.cards.resize(2);
    RoundTrip travelling;
    for (int i = 0; i < 3; ++i) std::async(std::launch::async, [&] { travelling.run(); }).get();

    std::vector<std::future<void>> threads;
    for (int i = 0; i < 4; ++i) {
        threads.push_back(std::async(std::launch::async, [i] {
            for (int round = 0; round < 10; ++round) RoundTrip(i % 2).run(3);
        }));
    }
    for (auto& thread : threads) thread.get();
    CHECK(counts.graphs == 41);
}

TEST(a_child_of_a_fork_gets_errors_and_frees_nothing) {
    auto trip = std::make_unique<RoundTrip>();
    trip->run(2);
    in_child([&] {
        CHECK(has(error_of([&] { trip->queue->submit(*trip->recording); }), "after a fork"));
        CHECK(has(error_of([&] { trip->device->allocate(16, Place::device); }), "after a fork"));
        CHECK(has(error_of([&] { driver().open(0); }), "after a fork"));
        CHECK(has(error_of([&] { driver().free_bytes(0); }), "after a fork"));
        trip.reset();
    });
    trip->run();
}

TEST(everything_can_be_dropped_after_the_driver_has_shut_down) {
    RoundTrip trip;
    trip.run(2);
    settings.has_shut_down = true;
    CHECK(has(error_of([&] { trip.run(); }), "the process is exiting"));
}

// ---- Failures

TEST(code_that_the_driver_cannot_load_is_explained) {
    settings.loading = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    CHECK(has(error_of([] { driver().open(0); }), "driver is too old"));
    settings.loading = CUDA_ERROR_NO_BINARY_FOR_GPU;
    CHECK(has(error_of([] { driver().open(0); }), "no code for the GPU"));
}

// Fails each call of a device's life in turn.
void fail_everywhere(const char* expected) {
    const auto live = [] {
        RoundTrip trip;
        try {
            trip.run(3);
        } catch (const Error&) {
            CHECK(!stand_in::is_running());
            throw;
        }
    };
    driver();
    counts.calls = 0;
    live();
    for (int call = counts.calls; call > 0; --call) {
        counts.calls = 0;
        settings.failing_call = call;
        const std::string error = error_of(live);
        CHECK(has(error, "CUDA could not ") && has(error, expected), "call ", call, ": ", error);
        CHECK(stand_in::n_live_objects() == 0, "call ", call);
    }
}

TEST(running_out_of_memory_anywhere_is_an_error_that_leaks_nothing) { fail_everywhere("out of memory"); }

TEST(losing_the_device_anywhere_is_an_error_that_leaks_nothing) {
    settings.failure = CUDA_ERROR_LAUNCH_FAILED;
    settings.failure_lasts = true;
    fail_everywhere("the device is lost");
}

TEST(a_recording_survives_a_failed_submit) {
    // Among the three launches and a wait, and then the eight calls that make, launch and wait for a graph.
    for (int call = 1; call <= 12; ++call) {
        RoundTrip trip;
        settings.failing_call = counts.calls + call;
        CHECK(has(error_of([&] { trip.run(2); }), "out of memory"), "call ", call);
        trip.run(3);
    }
}

// ---- The stand-in itself

TEST(the_stand_in_refuses_bad_launches) {
    RoundTrip trip;
    const auto refuses = [&](const gpu::Launch& launch, const char* rule) {
        const bool failed = !error_of([&] { trip.run_once(launch); }).empty();
        const auto complaints = std::exchange(stand_in::complaints, {});
        return failed && complaints.size() == 1 && has(complaints[0], rule);
    };
    const gpu::Address a = trip.a->address, b = trip.b->address;
    CHECK(refuses(copy(a, b + 16, trip.bytes), "runs past its end"));
    CHECK(refuses(copy(a + 4, b, 16), "misaligned"));
    CHECK(refuses(copy(reinterpret_cast<gpu::Address>(trip.in->host), b, 16), "no live allocation"));
    const gpu::Address freed = trip.device->allocate(16, Place::device)->address;
    CHECK(refuses(copy(freed, b, 16), "no live allocation"));

    gpu::Launch launch = copy(a, b, 16);
    launch.groups = {1, 65536, 1};
    CHECK(refuses(launch, "has a grid of"));
    launch.groups = {65536, 1, 1};
    launch.threads = 256;
    CHECK(refuses(launch, "takes 1 to 128 threads"));
}

} // namespace
} // namespace llama::test
