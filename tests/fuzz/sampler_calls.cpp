#include "sampler_calls.h"

#include <algorithm>

namespace llama::fuzz {

SamplerCalls::SamplerCalls(const llama_vocab* vocab)
    : vocab_(vocab), n_vocab_(llama_vocab_n_tokens(vocab)),
      chain_(llama_sampler_chain_init(llama_sampler_chain_default_params())) {}

void SamplerCalls::call(Choices& choose) {
    llama_sampler* stage;
    switch (choose.below(12)) {
    case 0:
    case 1:
    case 2:
    case 3:
        if (SUCCEEDS(stage = new_stage(choose))) llama_sampler_chain_add(chain_.get(), stage);
        break;
    case 4:
        if (SUCCEEDS(stage = llama_sampler_chain_remove(chain_.get(), choose.integer(4))))
            llama_sampler_free(freed_ = stage);
        break;
    case 5: // None of these may be added.
        stage = choose.among({freed_, chain_.get(), llama_sampler_chain_get(chain_.get(), 0)});
        EXPECT(!SUCCEEDS((llama_sampler_chain_add(chain_.get(), stage), llama_last_status() == LLAMA_STATUS_OK)));
        break;
    case 6: {
        const llama_token tokens[] = {choose.integer(4), choose.integer(n_vocab_), choose.integer(4)};
        for (int left = 1 + choose.below(8); left > 0; --left) {
            SUCCEEDS(llama_sampler_prime(chain_.get(), tokens, std::size(tokens)) == 0);
            llama_sampler_accept(chain_.get(), tokens[left % std::size(tokens)]);
        }
        break;
    }
    case 7:
        SUCCEEDS(llama_sampler_set_choice(chain_.get(), choose.integer(3)) == 0);
        llama_sampler_reset(chain_.get());
        break;
    case 8: return apply(choose);
    default: return sample(choose);
    }
}

llama_sampler* SamplerCalls::new_stage(Choices& choose) const {
    const int kind = choose.below(17);
    const float x = choose.real(), y = choose.real(), z = choose.real();
    const int32_t m = choose.integer(9), n = choose.integer(n_vocab_);
    const llama_logit_bias biases[] = {{m, x}, {n, y}, {m, z}};
    const char* breakers[] = {"\n", "the", ""};
    switch (kind) {
    case 0: return llama_sampler_init_top_k(n);
    case 1: return llama_sampler_init_top_p(x, m);
    case 2: return llama_sampler_init_min_p(x, m);
    case 3: return llama_sampler_init_temp(x);
    case 4: return llama_sampler_init_penalties(m, x, y, z);
    case 5: return llama_sampler_init_typical(x, m);
    case 6: return llama_sampler_init_top_n_sigma(x);
    case 7: return llama_sampler_init_temp_ext(x, y, z);
    case 8: return llama_sampler_init_xtc(x, y, m, 1);
    case 9: return llama_sampler_init_logit_bias(n_vocab_, std::min(m, 3), biases);
    case 10: return llama_sampler_init_dry(vocab_, n, x, y, m, choose.integer(40), breakers, choose.below(4));
    case 11: return llama_sampler_init_infill(vocab_);
    case 12: return llama_sampler_init_mirostat(n, 1, x, y, m);
    case 13: return llama_sampler_init_mirostat_v2(1, x, y);
    case 14: return llama_sampler_init_adaptive_p(x, y, 1);
    case 15: return llama_sampler_init_grammar(vocab_, "root ::= [a-z]{2,5}", "root");
    default: return llama_sampler_init_greedy();
    }
}

std::vector<float> SamplerCalls::some_logits(Choices& choose) const {
    std::vector<float> logits(choose.one_in(4) ? choose.among({1, 2, 17, 64, 2000}) : n_vocab_);
    const float spread = choose.real(), odd = choose.real();
    const size_t odd_step = 1 + choose.below(256);
    for (size_t i = 0; i < logits.size(); ++i)
        logits[i] = (i + 1) % odd_step == 0 ? odd : spread * static_cast<float>(i * 89 % 23);
    return logits;
}

// A clone must choose as its original does.
void SamplerCalls::sample(Choices& choose) {
    const std::vector<float> logits = some_logits(choose);
    const auto n_logits = static_cast<int32_t>(logits.size());
    llama_sampler_chain_add(chain_.get(), llama_sampler_init_dist(7));
    const llama_sampler_ptr copy(llama_sampler_clone(chain_.get()));
    for (int left = 1 + choose.below(4); left > 0; --left) {
        llama_token token;
        SUCCEEDS((token = llama_sampler_sample_logits(chain_.get(), logits.data(), n_logits)) >= 0);
        EXPECT(token < n_logits);
        EXPECT(llama_sampler_sample_logits(copy.get(), logits.data(), n_logits) == token);
    }
    llama_sampler_free(llama_sampler_chain_remove(chain_.get(), llama_sampler_chain_n(chain_.get()) - 1));

    std::vector<llama_token_data> best(choose.below(5));
    float logprob;
    SUCCEEDS(llama_logprobs(logits.data(), n_logits, choose.integer(9), &logprob, best.data(), std::ssize(best)) >= 0);
}

// A caller's own list may have any ids, in any order.
void SamplerCalls::apply(Choices& choose) {
    const uint32_t first = choose.integer(9), step = choose.among({1, 1, 3, 0, -1});
    std::vector<llama_token_data> list;
    for (uint32_t id = first; const float logit : some_logits(choose)) {
        list.push_back({static_cast<llama_token>(id), logit, 0});
        id += step;
    }
    llama_token_data_array candidates{list.data(), list.size(), -1, false};
    llama_sampler_apply(chain_.get(), &candidates);
    EXPECT(candidates.size <= list.size() && candidates.selected < std::ssize(list));
}

} // namespace llama::fuzz
