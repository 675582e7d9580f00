#include "backends/gpu/hosted/link.h"

#include <thread>

#include "backends/gpu/launch.h"
#include "backends/gpu/packing.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"

namespace llama::gpu {
namespace {

constexpr size_t tray_bytes = size_t{16} << 20;
// Enough to keep a link busy, and few enough to leave the device to other kernels.
constexpr uint most_copying_groups = 64;
// A driver may spin while it waits, on a core that the host's products want. So a link first sleeps for as long as
// PCIe 5 would take.
constexpr size_t most_bytes_per_nanosecond = 64;

void pack_strips(const Weight& matrix, size_t first, size_t count, std::byte* to, ThreadPool& threads) {
    if (matrix.source) matrix.source->require_unchanged();
    const size_t strip_bytes = describe_strips(matrix).strip_bytes;
    threads.for_each(static_cast<int>(count), [&](int i, int) { pack_strip(matrix, first + i, to + i * strip_bytes); });
}

} // namespace

PackedMatrices::PackedMatrices(Heap& heap, const WeightSet& matrices, const LoadOptions& options) {
    size_t total = 0, done = 0;
    for (const Weight* matrix : matrices) total += packed_bytes(*matrix);
    const bool is_optional = options.copy != LoadOptions::Copy::always;
    if (options.copy == LoadOptions::Copy::never) return;
    try {
        // Pinned memory can be neither dropped nor swapped out.
        if (const auto usable = usable_memory(); usable && total > (is_optional ? *usable / 3 * 2 : *usable)) {
            fail(Status::out_of_memory, "a copy of the host's weights for the GPU takes ", total >> 20, " MiB, and ",
                 *usable >> 20, " MiB is free");
        }
        for (const Weight* matrix : matrices)
            copies_[matrix] = heap.allocate(packed_bytes(*matrix), Place::host, "a copy of the host's weights");
    } catch (const Error& error) {
        if (!is_optional) throw;
        log(LogLevel::info, error.what(), "; uploading them from the file instead, which is slower");
        copies_.clear();
    }

    ThreadPool threads(total > tray_bytes ? copying_threads() : 1);
    for (const auto& [matrix, copy] : copies_) {
        if (options.progress) options.progress(static_cast<float>(done) / static_cast<float>(total));
        pack_strips(*matrix, 0, count_strips(*matrix), copy.host(), threads);
        matrix->release(matrix->bytes());
        done += copy.size();
    }
}

Link::Link(Heap& heap, const PackedMatrices& packed, int n_threads)
    : heap_(heap), packed_(packed), threads_(packed.empty() ? n_threads : 1),
      queue_(heap.device().make_upload_queue()) {}

void Link::upload(std::span<const Shipment> shipments) {
    uploads_.clear(), launches_.clear(), n_added_ = 0;
    try {
        if (packed_.empty()) {
            upload_from_file(shipments);
        } else {
            for (const auto& [matrix, first, count, to] : shipments) {
                const size_t strip_bytes = describe_strips(*matrix).strip_bytes;
                add(packed_.at(matrix), first * strip_bytes, to, count * strip_bytes);
            }
        }
        start();
    } catch (...) {
        finish();
        throw;
    }
    finish();
}

void Link::upload_from_file(std::span<const Shipment> shipments) {
    for (const auto& [matrix, first, count, to] : shipments) {
        const size_t strip_bytes = describe_strips(*matrix).strip_bytes;
        for (size_t done = 0, n_strips; done < count; done += n_strips) {
            if (n_added_ > 0 && n_added_ + strip_bytes > trays_[0].size()) {
                start();
                std::swap(trays_[0], trays_[1]);
            }
            Allocation& tray = trays_[0];
            if (tray.size() < strip_bytes)
                tray = heap_.allocate(std::max(tray_bytes, strip_bytes), Place::host, "copying");
            n_strips = std::min(count - done, (tray.size() - n_added_) / strip_bytes);
            pack_strips(*matrix, first + done, n_strips, tray.host() + n_added_, threads_);
            add(tray, n_added_, to + done * strip_bytes, n_strips * strip_bytes);
        }
    }
}

void Link::add(const Allocation& pinned, size_t offset, Address to, size_t bytes) {
    uploads_.push_back({pinned.host() + offset, to, bytes});
    launches_.push_back(make_copy(pinned.address() + offset, to, bytes, most_copying_groups));
    n_added_ += bytes;
}

void Link::start() {
    finish();
    if (uploads_.empty()) return;
    const auto now = std::chrono::steady_clock::now();
    if (!queue_->submit_uploads(uploads_)) queue_->submit(*(recording_ = queue_->record(launches_)));
    earliest_end_ = now + std::chrono::nanoseconds(n_added_ / most_bytes_per_nanosecond);
    uploads_.clear(), launches_.clear(), n_added_ = 0;
}

void Link::finish() {
    if (!earliest_end_) return;
    std::this_thread::sleep_until(*std::exchange(earliest_end_, {}));
    queue_->wait();
}

} // namespace llama::gpu
