// Times a model on a device, or checks the device against the CPU. It needs only the C API, and no tokenizer.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "llama-cpp.h"

namespace {

constexpr char usage[] = R"(Usage: device-bench MODEL.gguf DEVICE [OPTION...] [TEST...]

Tests, by default pp512 tg128 pp2048 tg128@4096 tg128x4 tg128x8 tg128x32:
  pp512         a prompt of 512 random tokens
  tg128         128 tokens, one at a time, with the logits fetched at each step
  tg128@4096    the same, after 4,096 others
  tg128x8       the same for 8 sequences together

  --repeats N   give the median of N runs, and half their range (5)
  --ubatch N    the most tokens computed at once
  --budget N    the most GiB to take of the device. The model keeps room for the largest test's context
  --layers N    put only the last N layers there
  --cpu-moe     keep all experts on the CPU, with no cache and no streaming
  --cache MODE  of experts that do not fit: on, off, repeatable or frozen (on)
  --stream N    stream weights for prompts of N tokens or more, or "off" (from where it pays)
  --profile     after each test, run it again and time each kind of op
  --check       instead of timing, compare the logits with the CPU's, and with the device's own in other runs
  --max-kl X    the mean KL divergence at which that fails (0.02)
)";

void require(bool succeeded) {
    if (!succeeded) throw std::runtime_error(llama_last_error());
}

// Removes a positive number from the front of `text`. 0 if there is none.
int take_count(std::string_view& text) {
    int count = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
    text.remove_prefix(end - text.data());
    return count > 0 && count <= 1 << 20 ? count : 0;
}

struct Test {
    explicit Test(std::string_view text) : name(text) {
        const auto count_after = [&](std::string_view mark, int otherwise) {
            if (!text.starts_with(mark)) return otherwise;
            text.remove_prefix(mark.size());
            const int count = take_count(text);
            return count ? count : -1;
        };
        is_prompt = text.starts_with("pp");
        tokens = count_after(is_prompt ? "pp" : "tg", -1);
        depth = count_after("@", 0);
        sequences = count_after("x", 1);
        if (!text.empty() || tokens < 0 || depth < 0 || sequences < 0 || sequences > 256)
            throw std::runtime_error(name + " is neither a test nor an option: see --help");
    }

    std::string name;
    bool is_prompt;
    int tokens, depth, sequences;
};

llama_expert_cache cache_mode(std::string_view name) {
    constexpr std::string_view names[] = {"on", "off", "repeatable", "frozen"};
    const auto found = std::ranges::find(names, name);
    if (found == std::end(names)) throw std::runtime_error("--cache takes on, off, repeatable or frozen");
    return static_cast<llama_expert_cache>(found - names);
}

struct Options {
    explicit Options(std::span<char*> words) : model(words[0]), device(words[1]) {
        for (size_t i = 2; i < words.size(); ++i) {
            const std::string word = words[i];
            const auto value = [&](double least) {
                char* end = nullptr;
                const double number = ++i < words.size() ? std::strtod(words[i], &end) : NAN;
                if (!(number >= least && number < 1e6) || *end)
                    throw std::runtime_error(word + " needs a number above 0");
                return number;
            };
            if (word == "--repeats")
                repeats = value(1);
            else if (word == "--ubatch")
                ubatch = value(1);
            else if (word == "--max-kl")
                max_kl = value(1e-30);
            else if (word == "--budget")
                placing.vram_budget = value(1e-6) * (1 << 30);
            else if (word == "--layers")
                placing.n_gpu_layers = value(1);
            else if (word == "--cpu-moe")
                placing.n_cpu_moe = -1;
            else if (word == "--cache")
                placing.expert_cache = cache_mode(++i < words.size() ? words[i] : "");
            else if (word == "--stream" && i + 1 < words.size() && std::strcmp(words[i + 1], "off") == 0)
                placing.stream_from = -1, ++i;
            else if (word == "--stream")
                placing.stream_from = value(1);
            else if (word == "--profile")
                profile = true;
            else if (word == "--check")
                check = true;
            else
                tests.emplace_back(word);
        }
        if (!tests.empty()) return;
        for (const char* name : {"pp512", "tg128", "pp2048", "tg128@4096", "tg128x4", "tg128x8", "tg128x32"})
            tests.emplace_back(name);
    }

    const char *model, *device;
    std::vector<Test> tests;
    int repeats = 5, ubatch = 0;
    double max_kl = 0.02;
    llama_model_params placing = llama_model_default_params();
    bool profile = false, check = false;
};

llama_model_ptr load(const Options& options, const char* device) {
    llama_context_params context = llama_context_default_params();
    if (options.ubatch) context.n_ubatch = options.ubatch;
    for (const Test& test : options.tests) {
        context.n_ctx = std::max<uint32_t>(context.n_ctx, test.sequences * (test.depth + test.tokens));
        context.n_seq_max = std::max<uint32_t>(context.n_seq_max, test.sequences);
    }
    llama_model_params params = options.placing;
    params.device = device;
    params.room_for = &context;
    params.room_for_all_logits = options.check;
    llama_model_ptr model(llama_model_load_from_file(options.model, params));
    require(model != nullptr);
    return model;
}

// A context that is fed random tokens: the same ones after each restart.
class Feeder {
public:
    Feeder(llama_model* model, const Options& options, int sequences, int length)
        : n_vocab(llama_vocab_n_tokens(llama_model_get_vocab(model))) {
        llama_context_params params = llama_context_default_params();
        params.n_ctx = sequences * length;
        params.n_seq_max = sequences;
        if (options.ubatch) params.n_batch = params.n_ubatch = options.ubatch;
        context_.reset(llama_init_from_model(model, params));
        require(context_ != nullptr);
    }

    llama_context* context() const { return context_.get(); }

    void restart_at(int position) {
        require(llama_memory_seq_rm(llama_get_memory(context()), -1, position, -1));
        random_.seed(position + 1);
    }

    // Adds `tokens` to each of the first `sequences`, and gives the logits of each one's last token or of all.
    std::span<const float> feed(int tokens, int sequences, bool all_logits = false) {
        const int count = tokens * sequences;
        std::vector<llama_token> ids(count);
        std::vector<llama_seq_id> owners(count);
        std::vector<llama_seq_id*> owner_lists(count);
        std::vector<int32_t> ones(count, 1);
        std::vector<int8_t> wanted(count);
        for (int i = 0; i < count; ++i) {
            ids[i] = random_() % n_vocab;
            owners[i] = i / tokens;
            owner_lists[i] = &owners[i];
            wanted[i] = all_logits || i % tokens == tokens - 1;
        }
        const llama_batch batch = {count, ids.data(), nullptr, nullptr, ones.data(), owner_lists.data(), wanted.data()};
        require(llama_decode(context(), batch) == 0);
        const float* logits = llama_get_logits(context());
        require(logits != nullptr);
        return {logits, n_vocab * (all_logits ? count : sequences)};
    }

    const size_t n_vocab;

private:
    llama_context_ptr context_;
    std::minstd_rand random_;
};

// ---- Timing

double seconds_of(Feeder& feeder, const Test& test) {
    feeder.restart_at(test.depth);
    const int steps = test.is_prompt ? 1 : test.tokens;
    const int64_t start = llama_time_us();
    for (int step = 0; step < steps; ++step) feeder.feed(test.tokens / steps, test.sequences);
    return (llama_time_us() - start) * 1e-6;
}

void print_profile(Feeder& feeder, const Test& test) {
    // The first run is a warm-up, since a device may prepare other commands for a profile.
    for (int run = 0; run < 2; ++run) {
        require(llama_set_profiling(feeder.context(), true) == LLAMA_STATUS_OK);
        seconds_of(feeder, test);
    }
    std::vector<llama_op_profile> ops(std::max(llama_n_op_profiles(feeder.context()), 0));
    double total = 0;
    for (size_t i = 0; i < ops.size(); ++i) {
        require(llama_get_op_profile(feeder.context(), i, &ops[i]) == LLAMA_STATUS_OK);
        total += ops[i].seconds;
    }
    std::ranges::sort(ops, std::greater(), &llama_op_profile::seconds);
    std::printf("    %-40s %7s %9s %6s %8s %8s\n", "op", "calls", "us each", "share", "GB/s", "TMAC/s");
    for (const llama_op_profile& op : ops)
        std::printf("    %-40s %7lld %9.1f %5.1f%% %8.0f %8.2f\n", op.name, static_cast<long long>(op.calls),
                    1e6 * op.seconds / op.calls, 100 * op.seconds / total, 1e-9 * op.bytes / op.seconds,
                    1e-12 * op.multiply_adds / op.seconds);
}

void print_traffic(const llama_perf_context_data& perf, int n_runs) {
    if (const double n_uses = perf.n_expert_hits + perf.n_expert_misses; n_uses > 0)
        std::printf("    %.1f%% of experts hit the cache\n", 100 * perf.n_expert_hits / n_uses);
    if (perf.promoted_bytes + perf.streamed_bytes + perf.fetched_bytes > 0)
        std::printf("    %.1f MB promoted, %.1f MB streamed and %.1f MB fetched in a run\n",
                    1e-6 * perf.promoted_bytes / n_runs, 1e-6 * perf.streamed_bytes / n_runs,
                    1e-6 * perf.fetched_bytes / n_runs);
}

void measure(llama_model* model, const Options& options, const Test& test) {
    Feeder feeder(model, options, test.sequences, test.depth + test.tokens);
    if (test.depth) feeder.feed(test.depth, test.sequences);
    // A device may record its commands in one run, and make them ready for replay in the next.
    for (int run = 0; run < (test.is_prompt ? 2 : 1); ++run) seconds_of(feeder, test);

    llama_perf_context_reset(feeder.context());
    std::vector<double> rates(options.repeats);
    for (double& rate : rates) rate = test.tokens * test.sequences / seconds_of(feeder, test);
    std::ranges::sort(rates);
    const double median = (rates[rates.size() / 2] + rates[(rates.size() - 1) / 2]) / 2;
    const int batch = test.sequences * (test.is_prompt ? test.tokens : 1);
    std::printf("%-12s %10.1f tokens/s  +-%4.1f%%  %9.3f ms a batch\n", test.name.c_str(), median,
                50 * (rates.back() - rates.front()) / median, 1e3 * batch / median);
    print_traffic(llama_perf_context(feeder.context()), options.repeats);
    if (options.profile) print_profile(feeder, test);
}

// ---- Checking

// One after another on the same context. Each size of batch has kernels of its own.
constexpr struct Stage {
    const char* name;
    int steps, tokens, sequences;
} stages[] = {{"prompt of 150", 1, 150, 1},
              {"single steps", 12, 1, 1},
              {"batches of 7", 2, 7, 1},
              {"4 sequences", 4, 1, 4},
              {"24 sequences", 1, 1, 24}};
constexpr int most_sequences = 24, longest_sequence = 256;

using Logits = std::vector<float>;

std::vector<Logits> run_stages(Feeder& feeder) {
    feeder.restart_at(0);
    std::vector<Logits> results;
    for (const Stage& stage : stages) {
        Logits& kept = results.emplace_back();
        for (int step = 0; step < stage.steps; ++step) {
            const auto logits = feeder.feed(stage.tokens, stage.sequences, true);
            kept.insert(kept.end(), logits.begin(), logits.end());
        }
    }
    return results;
}

double log_sum_exp(std::span<const float> logits) {
    const double top = std::ranges::max(logits);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - top);
    return top + std::log(sum);
}

struct Comparison {
    Comparison(std::span<const float> expected, std::span<const float> actual, size_t n_vocab)
        : rows(expected.size() / n_vocab) {
        for (size_t row = 0; row < rows; ++row) {
            const auto p = expected.subspan(row * n_vocab, n_vocab), q = actual.subspan(row * n_vocab, n_vocab);
            const double p_total = log_sum_exp(p), q_total = log_sum_exp(q);
            for (size_t i = 0; i < n_vocab; ++i) {
                mean_kl += std::exp(p[i] - p_total) * (p[i] - p_total - q[i] + q_total) / rows;
                largest_error = std::max(largest_error, std::abs(p[i] - q[i]));
                not_finite += !std::isfinite(q[i]);
            }
            same_top += std::ranges::max_element(p) - p.begin() == std::ranges::max_element(q) - q.begin();
        }
    }

    size_t rows, same_top = 0, not_finite = 0;
    double mean_kl = 0;
    float largest_error = 0;
};

bool same_bits(const Logits& a, const Logits& b) {
    return std::memcmp(a.data(), b.data(), sizeof a[0] * a.size()) == 0;
}

bool check(llama_model* model, const Options& options) {
    Feeder device(model, options, most_sequences, longest_sequence);
    // Commands may be issued, then made ready for replay, and then replayed.
    const auto first = run_stages(device), second = run_stages(device), third = run_stages(device);
    Feeder cpu(load(options, "cpu").get(), options, most_sequences, longest_sequence);
    const auto expected = run_stages(cpu);

    bool all_passed = true;
    std::printf("%-14s %10s %9s %10s %11s %10s\n", "", "mean KL", "same top", "max error", "not finite", "same bits");
    for (size_t i = 0; i < std::size(stages); ++i) {
        const Comparison found(expected[i], first[i], cpu.n_vocab);
        const bool repeats = same_bits(first[i], second[i]) && same_bits(first[i], third[i]);
        const bool passed = repeats && !found.not_finite && found.mean_kl < options.max_kl;
        std::printf("%-14s %10.6f %8.0f%% %10.3f %11zu %10s  %s\n", stages[i].name, found.mean_kl,
                    100.0 * found.same_top / found.rows, found.largest_error, found.not_finite, repeats ? "yes" : "no",
                    passed ? "ok" : "FAILED");
        all_passed &= passed;
    }
    return all_passed;
}

// Shows where the model went, and any op that fell back to the CPU.
void print_log(llama_log_level level, const char* text, void*) {
    if (level != LLAMA_LOG_LEVEL_DEBUG) std::fputs(text, stderr);
}

} // namespace

int main(int argc, char** argv) try {
    if (argc < 3) {
        std::fputs(usage, stdout);
        return argc == 2 && std::strcmp(argv[1], "--help") == 0 ? 0 : 2;
    }
    const Options options({argv + 1, argv + argc});
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    llama_log_set(print_log, nullptr);
    const llama_model_ptr model = load(options, options.device);
    if (options.check) return check(model.get(), options) ? 0 : 1;
    llama_log_set(nullptr, nullptr);
    for (const Test& test : options.tests) measure(model.get(), options, test);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
