#ifndef _WIN32
#include <sys/wait.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <numeric>

#include "base/digest.h"
#include "base/glob.h"
#include "base/machine.h"
#include "base/object_mutex.h"
#include "base/thread_pool.h"
#include "check.h"
#include "quant/half.h"

using namespace llama;

TEST(every_task_runs_once_and_no_thread_number_is_shared) {
    for (const int n_threads : {1, 2, 3, 8}) {
        ThreadPool pool(n_threads);
        for (int round = 0; round < 3000; ++round) {
            if (round % 500 == 0) usleep(3000); // the workers fall asleep
            std::vector<int> runs(round % 97), by_thread(n_threads);
            pool.for_each(round % 97, [&](int task, int thread) { ++runs[task], ++by_thread[thread]; });
            CHECK(std::ranges::count(runs, 1) == round % 97, n_threads, " threads, round ", round);
            CHECK(std::accumulate(by_thread.begin(), by_thread.end(), 0) == round % 97);
        }
    }
}

TEST(an_idle_pool_sleeps_and_wakes) {
    ThreadPool pool(3);
    usleep(100'000);
#ifndef _WIN32 // whose clock() is the wall's
    const std::clock_t before = std::clock();
    usleep(200'000);
    CHECK(std::clock() - before < CLOCKS_PER_SEC / 20);
#endif

    // Each task waits for the others, so this ends only if every thread wakes.
    std::atomic<int> arrived = 0;
    pool.for_each(3, [&](int, int) {
        for (++arrived; arrived < 3;) std::this_thread::yield();
    });
}

#ifndef _WIN32
TEST(control_groups_of_both_versions) {
    const auto root = std::filesystem::temp_directory_path() / concat("llama-cgroups-", getpid());
    const auto write = [&](const char* name, const char* text) {
        std::filesystem::create_directories((root / name).parent_path());
        std::ofstream(root / name) << text;
    };
    write("v2", "0::/pod/app\n");
    write("pod/app/cpu.max", "max 100000\n");
    write("pod/app/memory.max", "4096\n");
    write("pod/app/memory.stat", "anon 1000\nfile 3000\n");
    write("pod/memory.swap.max", "0\n");
    write("memory/memory.memsw.limit_in_bytes", "9192\n");
    write("pod/cpu.max", "250000 100000\n");
    write("pod/memory.max", "max\n");
    write("v1", "4:memory:/not/mounted\n2:cpu,cpuacct:/job\n");
    write("memory/memory.limit_in_bytes", "8192\n");
    write("memory/memory.stat", "rss 1\ntotal_rss 192\n");
    write("cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
    write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");

    const auto v2 = control_group_limits(root / "v2", root), v1 = control_group_limits(root / "v1", root);
    const auto none = control_group_limits(root / "absent", root);
    std::filesystem::remove_all(root);
    CHECK(v2.cores == 2.5 && v2.memory_left == 3096 && v2.swap_left == 0);
    CHECK(v1.cores == 0.5 && v1.memory_left == 8000 && v1.swap_left == 1000);
    CHECK(!none.cores && !none.memory_left);
}
#endif

TEST(the_machine_is_known) {
    CHECK(usable_cores() >= 1 && usable_cores() <= static_cast<int>(std::thread::hardware_concurrency()));
    CHECK(total_memory() > uint64_t{1} << 28 && usable_memory() <= total_memory());
    CHECK(!cpu_name().empty());
}

TEST(globs_are_those_of_the_shell) {
    const std::string name = "blk.12.ffn_up]-*";
    for (const char* glob : {"*", "blk.*", "*.??.*", "*[0-9].f*", "blk.[!0][^3]*", "*[[:digit:]]*", "*[]]-\\*",
                             "*[x-]?", "**b*k*f*_up]-[*]**"}) {
        CHECK(matches_glob(glob, name), glob);
    }
    for (const char* glob :
         {"", "blk", "?blk*", "*.?.*", "*[3-9]*", "*[[:upper:]]*", "*[!*]", "blk[.*", "*\\?", "*\\"}) {
        CHECK(!matches_glob(glob, name), glob);
    }
    CHECK(matches_glob("", "") && matches_glob("a[b", "a[b") && matches_glob("*", "a/.b"));
}

TEST(halves_round_to_nearest_even) {
    for (uint16_t half = 0; half < 0x7bff; ++half) {
        const float low = half_to_float(half), high = half_to_float(half + 1), middle = (low + high) / 2;
        CHECK(float_to_half(low) == half && float_to_half(-low) == (half | 0x8000), half);
        CHECK(float_to_half(middle) == half + half % 2, half);
        CHECK(float_to_half(std::nextafter(middle, low)) == half &&
                  float_to_half(std::nextafter(middle, high)) == half + 1,
              half);
    }
    CHECK(half_to_float(0x3c00) == 1 && half_to_float(1) == 0x1p-24f && half_to_float(0x7bff) == half_max);
    CHECK(std::isinf(half_to_float(float_to_half(65520))) && std::isnan(half_to_float(float_to_half(NAN))));
}

TEST(threads_take_turns_at_an_objects_mutex) {
    ObjectMutex mutex;
    int count = 0;
    ThreadPool(4).for_each(4000, [&](int task, int) {
        const std::lock_guard lock(mutex);
        const int before = count;
        if (task % 100 == 0) std::this_thread::yield();
        count = before + 1;
    });
    CHECK(count == 4000, count);
}

#ifndef _WIN32
TEST(a_forked_child_is_refused_a_mutex_that_was_held) {
    ObjectMutex held, unheld;
    const std::lock_guard lock(held);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        unheld.lock();
        try {
            held.lock();
        } catch (const Error&) {
            _exit(0);
        }
        _exit(1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0, status);
}
#endif

// The expected words are from Python's hashlib.
TEST(digests_are_blake2b_however_the_bytes_are_split) {
    const std::pair<size_t, uint64_t> cases[]{{0, 0x3590142f7026a78},
                                              {3, 0xd419e90915da4f3e},
                                              {128, 0xdae2479c78e31923},
                                              {129, 0x611e5d063c41a997},
                                              {1003, 0xf2f597ede6c4e967}};
    for (const auto& [length, word] : cases) {
        std::vector<std::byte> bytes(length);
        for (size_t i = 0; i < length; ++i) bytes[i] = static_cast<std::byte>(i % 251);
        const std::span all(bytes);
        CHECK(Digest().add(all.first(length / 3)).add(all.subspan(length / 3)).words()[length % 8] == word, length);
    }
}
