// A whole model on the stand-in, through the C API. Its logits mean nothing, but every launch is checked.
#include <filesystem>
#include <numeric>

#include "cases.h"
#include "llama-cpp.h"

namespace llama::test {
namespace {

using stand_in::counts;
using stand_in::settings;

// Throws what a call of the C API has reported.
void require(bool succeeded) {
    if (!succeeded) throw Error(static_cast<Status>(llama_last_status()), llama_last_error());
}

// Two layers of Llama, in the types of a Q4_K_M file, with every weight zero.
class TinyFile {
public:
    TinyFile() {
        constexpr int width = 512, hidden = 768, keys = 256, vocabulary = 1024;
        const llama_string architecture = {"llama", 5};
        const float epsilon = 1e-5f;
        set({"general.architecture", LLAMA_GGUF_TYPE_STRING, false, 1, &architecture});
        set({"llama.attention.layer_norm_rms_epsilon", LLAMA_GGUF_TYPE_FLOAT32, false, 1, &epsilon});
        set("llama.block_count", 2);
        set("llama.context_length", 1024);
        set("llama.vocab_size", vocabulary);
        set("llama.embedding_length", width);
        set("llama.feed_forward_length", hidden);
        set("llama.attention.head_count", 4);
        set("llama.attention.head_count_kv", 2);

        add("token_embd", LLAMA_TYPE_Q4_K, width, vocabulary);
        for (const std::string layer : {"blk.0.", "blk.1."}) {
            for (const char* norm : {"attn_norm", "ffn_norm"}) add(layer + norm, LLAMA_TYPE_F32, width, 1);
            for (const char* name : {"attn_q", "attn_output"}) add(layer + name, LLAMA_TYPE_Q4_K, width, width);
            for (const char* name : {"ffn_gate", "ffn_up"}) add(layer + name, LLAMA_TYPE_Q4_K, width, hidden);
            add(layer + "attn_k", LLAMA_TYPE_Q4_K, width, keys);
            add(layer + "attn_v", LLAMA_TYPE_Q6_K, width, keys);
            add(layer + "ffn_down", LLAMA_TYPE_Q6_K, hidden, width);
        }
        add("output_norm", LLAMA_TYPE_F32, width, 1);
        add("output", LLAMA_TYPE_Q6_K, width, vocabulary);

        const llama_gguf_writer_ptr writer(llama_gguf_writer_open(header_.get(), path_.c_str()));
        require(llama_gguf_writer_write(writer.get(), std::vector<char>(bytes_).data(), bytes_) == LLAMA_STATUS_OK);
        require(llama_gguf_writer_finish(writer.get()) == LLAMA_STATUS_OK);
    }

    ~TinyFile() { std::filesystem::remove(path_); }

    llama_model_ptr load(const char* device = "cuda:0") const {
        llama_model_params params = llama_model_default_params();
        params.device = device;
        llama_model_ptr model(llama_model_load_from_file(path_.c_str(), params));
        require(model != nullptr);
        return model;
    }

private:
    void set(const llama_gguf_entry& entry) { require(llama_gguf_set_entry(header_.get(), &entry) == LLAMA_STATUS_OK); }
    void set(const char* key, uint32_t count) { set({key, LLAMA_GGUF_TYPE_UINT32, false, 1, &count}); }

    void add(const std::string& role, llama_type type, int64_t columns, int64_t rows) {
        const std::string name = role + ".weight";
        const llama_gguf_tensor tensor = {name.c_str(), type, rows > 1 ? 2 : 1, {columns, rows, 1, 1}, 0, nullptr};
        require(llama_gguf_add_tensor(header_.get(), &tensor) == LLAMA_STATUS_OK);
        bytes_ += rows * columns / llama_type_block_size(type) * llama_type_size(type);
    }

    std::filesystem::path path_ = std::filesystem::temp_directory_path() / concat("llama-cuda-", getpid(), ".gguf");
    llama_gguf_ptr header_{llama_gguf_init()};
    size_t bytes_ = 0;
};

llama_context_ptr context_of(const llama_model_ptr& model, llama_type kv_type = LLAMA_TYPE_F16) {
    llama_context_params params = llama_context_default_params();
    params.type_k = params.type_v = kv_type;
    llama_context_ptr context(llama_init_from_model(model.get(), params));
    require(context != nullptr);
    return context;
}

void decode(const llama_context_ptr& context, int n_tokens, int times = 1) {
    std::vector<llama_token> tokens(n_tokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    for (int i = 0; i < times; ++i) {
        require(llama_decode(context.get(), llama_batch_get_one(tokens.data(), n_tokens)) == 0);
        require(llama_get_logits(context.get()) != nullptr);
    }
}

TEST(a_token_is_one_graph_launch_and_one_wait) {
    const auto context = context_of(TinyFile().load());
    decode(context, 20);
    decode(context, 1, 2);
    const stand_in::Counts before = counts;
    decode(context, 1, 30);
    CHECK(counts.graph_launches - before.graph_launches == 30 && counts.waits - before.waits == 30);
    CHECK(counts.calls - before.calls == 2 * 30, counts.calls - before.calls);
    CHECK(counts.early_starts > before.early_starts);
}

TEST(a_long_generation_makes_few_graphs) {
    const auto context = context_of(TinyFile().load());
    const stand_in::Counts before = counts;
    decode(context, 1, 1000);
    CHECK(counts.graphs - before.graphs <= 10, counts.graphs - before.graphs);
    CHECK(counts.graph_launches - before.graph_launches >= 990);
}

TEST(batches_of_any_size_keep_the_drivers_rules) {
    const auto model = TinyFile().load();
    for (const llama_type kv_type : {LLAMA_TYPE_F16, LLAMA_TYPE_Q8_0, LLAMA_TYPE_Q4_0}) {
        const auto context = context_of(model, kv_type);
        for (const int n_tokens : {1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 65, 129, 600}) decode(context, n_tokens);
    }
}

TEST(two_cards_share_a_model) {
    settings.cards.resize(2);
    const auto context = context_of(TinyFile().load("cuda:0,cuda:1"));
    decode(context, 20);
    decode(context, 1, 3);
}

// Fails each call of a model's life in turn.
void fail_model_everywhere() {
    const TinyFile file;
    const auto live = [&] {
        counts.calls = 0;
        const auto context = context_of(file.load());
        decode(context, 70);
        decode(context, 1, 3);
    };
    live(); // This lists the devices too.
    live();
    for (int call = counts.calls; call > 0; --call) {
        settings.failing_call = call;
        const std::string error = error_of(live);
        CHECK(!error.empty(), "call ", call);
        CHECK(stand_in::n_live_objects() == 0, "call ", call, ": ", error);
    }
}

TEST(a_model_that_runs_out_of_memory_anywhere_fails_and_leaks_nothing) { fail_model_everywhere(); }

TEST(a_model_that_loses_its_device_anywhere_fails_and_leaks_nothing) {
    settings.failure = CUDA_ERROR_LAUNCH_FAILED;
    settings.failure_lasts = true;
    fail_model_everywhere();
}

TEST(a_context_goes_on_after_running_out_of_memory) {
    const auto context = context_of(TinyFile().load());
    for (int call = 1; call <= 20; ++call) {
        settings.failing_call = counts.calls + call;
        CHECK(has(error_of([&] { decode(context, 1, 20); }), "out of memory"), "call ", call);
        decode(context, 1, 3);
    }
}

TEST(a_model_is_an_error_in_the_child_of_a_fork) {
    auto model = TinyFile().load();
    auto context = context_of(model);
    decode(context, 1, 2);
    in_child([&] {
        CHECK(has(error_of([&] { decode(context, 1); }), "after a fork"));
        context.reset();
        model.reset();
    });
    decode(context, 1);
}

} // namespace
} // namespace llama::test
