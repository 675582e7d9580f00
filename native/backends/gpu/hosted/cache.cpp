#include "backends/gpu/hosted/cache.h"

#include <tuple>
#include <utility>

#include "backends/gpu/packing.h"
#include "base/arithmetic.h"

namespace llama::gpu {
namespace {

// Copies take memory bandwidth from the host's products. After a prompt there is no limit.
constexpr size_t promoted_bytes_per_step = size_t{64} << 20;

ExpertPolicy policy_for(std::span<const HostedBlock> blocks, int n_slots, CacheMode mode) {
    const HostedBlock& first = blocks.front();
    return {ExpertPolicy::Shape::by_layer(first.n_experts(), first.experts.width, std::vector(blocks.size(), n_slots)),
            mode == CacheMode::frozen ? ExpertPolicy::Options{ExpertPolicy::Kind::fixed} : ExpertPolicy::Options{}};
}

} // namespace

ExpertCache::ExpertCache(Heap& heap, const PackedMatrices& packed, const Weights& resident,
                         std::span<const HostedBlock> blocks, int n_slots, CacheMode mode)
    : resident_(resident), mode_(mode), policy_(policy_for(blocks, n_slots, mode)), link_(heap, packed, 1),
      transfer_(heap, 0) {
    for (const HostedBlock& block : blocks) {
        layer_of_[block.key()] = static_cast<int>(layers_.size());
        Layer& layer = layers_.emplace_back();
        layer.memory = heap.allocate(bytes_of_cache(block, n_slots), Place::device, "the cache of experts");
        layer.n_readers.resize(n_slots);
        Address next = layer.memory.address();
        const auto take = [&](size_t each) { return std::exchange(next, next + round_up(n_slots * each, alignment)); };
        for (const Linear& linear : block.linears) {
            const size_t bytes = packed_bytes(*linear.weight) / block.n_experts();
            layer.banks.push_back({linear, take(bytes), linear.bias ? take(sizeof(float) * linear.weight->rows) : 0});
            layer.expert_bytes += bytes;
        }
    }
    const size_t largest = std::ranges::max_element(layers_, {}, &Layer::expert_bytes)->expert_bytes;
    step_budget_ = static_cast<int>(divide_up(promoted_bytes_per_step, largest));
}

ExpertCache::~ExpertCache() {
    if (getpid() != owner_) std::ignore = changed_.release();
}

void ExpertCache::lend(const HostedBlock& block, Weights& borrower) const {
    for (const Bank& bank : layers_[layer_of_.at(block.key())].banks) {
        borrower.lend_matrix(bank.linear.weight, bank.matrices);
        if (bank.linear.bias) borrower.lend_floats(bank.linear.bias, bank.biases);
    }
}

std::span<const int32_t> ExpertCache::as_integers(std::span<const float> experts) {
    choices_.assign(experts.begin(), experts.end());
    return choices_;
}

size_t ExpertCache::Reader::find(const HostedBlock& block, std::span<const float> experts, bool is_prompt, float* slots,
                                 WeightTraffic& traffic) {
    release();
    const int layer = cache_.layer_of_.at(block.key());
    ExpertPolicy& policy = cache_.policy_;
    std::unique_lock lock(cache_.mutex_);
    if (cache_.mode_ != CacheMode::background) cache_.changed_->wait(lock, [this] { return cache_.n_rounds_ == 0; });
    if (cache_.failure_) std::rethrow_exception(std::exchange(cache_.failure_, nullptr));

    const std::span<const int32_t> choices = cache_.as_integers(experts);
    const ExpertPolicy::Counts before = policy.counts();
    is_prompt ? policy.seed(layer, choices) : policy.see(layer, choices);
    traffic.expert_hits += policy.counts().hits - before.hits;
    traffic.expert_misses += policy.counts().misses - before.misses;

    for (const int32_t expert : choices) {
        const int slot = policy.slot_of(layer, expert);
        *slots++ = static_cast<float>(slot);
        if (slot != ExpertPolicy::none) ++*counts_.emplace_back(&cache_.layers_[layer].n_readers[slot]);
    }
    return counts_.size();
}

void ExpertCache::Reader::release() {
    if (counts_.empty()) return;
    const std::lock_guard lock(cache_.mutex_);
    for (int* const count : counts_) --*count;
    counts_.clear();
    cache_.changed_->notify_all();
}

void ExpertCache::seed(const HostedBlock& block, std::span<const float> experts) {
    const std::lock_guard lock(mutex_);
    policy_.seed(layer_of_.at(block.key()), as_integers(experts));
}

void ExpertCache::end_step(bool was_prompt, WeightTraffic& traffic) {
    std::unique_lock lock(mutex_);
    if (mode_ != CacheMode::background) changed_->wait(lock, [this] { return n_rounds_ == 0; });
    // A slow link sets a lower budget of its own.
    if (n_rounds_ > 0 && !was_prompt) return;

    const std::span<const Promotion> all = policy_.propose(was_prompt ? ExpertPolicy::unlimited : step_budget_);
    for (size_t first = 0; first < all.size(); first += step_budget_) {
        const auto round = all.subspan(first, std::min<size_t>(step_budget_, all.size() - first));
        try {
            courier_.post([this, own = std::vector(round.begin(), round.end())] { promote(own); });
        } catch (...) {
            for (const Promotion& promotion : all.subspan(first)) policy_.cancel(promotion);
            throw;
        }
        ++n_rounds_;
        for (const Promotion& promotion : round) traffic.promoted_bytes += layers_[promotion.layer].expert_bytes;
    }
}

// A round that fails leaves its slots empty.
void ExpertCache::promote(const std::vector<Promotion>& promotions) {
    const auto is_free = [this](const Promotion& one) { return layers_[one.layer].n_readers[one.slot] == 0; };
    std::unique_lock lock(mutex_);
    changed_->wait(lock, [&] { return std::ranges::all_of(promotions, is_free); });
    lock.unlock();
    std::exception_ptr failure;
    try {
        copy(promotions);
    } catch (...) {
        failure = std::current_exception();
    }

    lock.lock();
    for (const Promotion& promotion : promotions) failure ? policy_.cancel(promotion) : policy_.publish(promotion);
    if (failure) failure_ = failure;
    --n_rounds_;
    changed_->notify_all();
}

void ExpertCache::copy(const std::vector<Promotion>& promotions) {
    std::vector<Shipment> shipments;
    transfer_.discard();
    for (const Promotion& promotion : promotions) {
        const size_t expert = promotion.expert, slot = promotion.slot;
        for (const auto& [linear, matrices, biases] : layers_[promotion.layer].banks) {
            const Weight& bank = *linear.weight;
            const size_t n_strips = count_strips(bank) / bank.experts, bias_bytes = sizeof(float) * bank.rows;
            shipments.push_back(
                {&bank, expert * n_strips, n_strips, matrices + slot * (packed_bytes(bank) / bank.experts)});
            if (!linear.bias) continue;
            transfer_.copy(resident_.floats(linear.bias) + expert * bias_bytes, biases + slot * bias_bytes, bias_bytes);
        }
    }
    link_.upload(shipments);
    transfer_.flush();
}

} // namespace llama::gpu
