#include "backends/gpu/transfer.h"

#include <utility>

#include "backends/gpu/launch.h"

namespace llama::gpu {

Transfer::Transfer(Heap& heap, size_t capacity) : heap_(heap), capacity_(round_up(capacity, alignment)) {}

const Allocation& Transfer::pinned() {
    if (pinned_.size() == 0) pinned_ = heap_.allocate(capacity_, Place::host, "copying");
    return pinned_;
}

std::byte* Transfer::prepare(Address to, size_t bytes) {
    if (filled_ + bytes > capacity_) flush();
    copy(pinned().address() + filled_, to, bytes);
    return pinned().host() + std::exchange(filled_, round_up(filled_ + bytes, alignment));
}

void Transfer::write(Address to, std::span<const std::byte> bytes) {
    for (size_t done = 0; done < bytes.size(); done += capacity_) {
        const size_t count = std::min(capacity_, bytes.size() - done);
        std::memcpy(prepare(to + done, count), &bytes[done], count);
    }
}

void Transfer::copy(Address from, Address to, size_t bytes) {
    if (bytes > 0) pending_.push_back(make_copy(from, to, bytes));
}

void Transfer::run(std::span<const Launch> launches) {
    if (!queue_) queue_ = heap_.device().make_queue();
    const auto recording = queue_->record(launches);
    queue_->submit(*recording);
    queue_->wait();
}

void Transfer::flush() {
    if (!pending_.empty()) run(pending_);
    discard();
}

void Transfer::discard() {
    pending_.clear();
    filled_ = 0;
}

void Transfer::read(Address from, std::span<std::byte> bytes) {
    for (size_t done = 0; done < bytes.size(); done += capacity_) {
        const size_t count = std::min(capacity_, bytes.size() - done);
        flush();
        run(std::array{make_copy(from + done, pinned().address(), count)});
        std::memcpy(&bytes[done], pinned().host(), count);
    }
}

} // namespace llama::gpu
