#include "sampling/grammar/matcher.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/object_mutex.h"
#include "sampling/grammar/automaton.h"

namespace llama::grammar {

struct Matcher::Shared {
    const Program program;
    const std::shared_ptr<const TokenTrie> trie;
    ObjectMutex mutex = {};
    std::shared_ptr<Automaton> automaton = {};
};

Matcher::Matcher(std::string_view gbnf, std::string_view root, const Vocab& vocab,
                 std::shared_ptr<const TokenTrie> trie)
    : shared_(new Shared{Program(gbnf, root, vocab), std::move(trie)}) {}

const TokenTrie& Matcher::trie() const { return *shared_->trie; }

// An automaton that is full or has failed is replaced. Each matcher moves to the new one when it is next used.
template <class Work>
auto Matcher::on_automaton(Work&& work) {
    const std::lock_guard lock(shared_->mutex);
    std::shared_ptr<Automaton>& current = shared_->automaton;
    try {
        if (!current || current->is_full()) current = std::make_shared<Automaton>(shared_->program, trie());
        current->refuel();
        if (automaton_ != current) {
            state_ = automaton_ ? current->adopt(*automaton_, state_) : current->start();
            automaton_ = current;
        }
        return work(*current);
    } catch (...) {
        current.reset();
        throw;
    }
}

void Matcher::fill(std::span<uint32_t> mask) {
    on_automaton([&](Automaton& automaton) { std::ranges::copy(automaton.mask(state_), mask.begin()); });
}

void Matcher::accept(Token token) {
    if (!try_token(token))
        fail(Status::grammar, "the grammar does not allow token ", token, ", ", quote(trie().piece(token)), ", here");
}

bool Matcher::try_token(Token token) {
    return move_to(on_automaton([&](Automaton& automaton) { return automaton.after_token(state_, token); }));
}

bool Matcher::try_text(std::string_view bytes) {
    return move_to(on_automaton([&](Automaton& automaton) { return automaton.after_text(state_, bytes); }));
}

bool Matcher::move_to(uint32_t state) {
    if (state != Automaton::dead) state_ = state;
    return state != Automaton::dead;
}

} // namespace llama::grammar
