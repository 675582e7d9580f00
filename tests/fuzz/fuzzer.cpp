// libFuzzer's entry points. Beside its own flags, it takes --target=NAME, --work=FOLDER and --scratch=FOLDER.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "target.h"

namespace llama::fuzz {
namespace {

namespace fs = std::filesystem;

std::string target_name;
Target target;
fs::path work, scratch;
std::string_view current_input;

void write_file(const fs::path& path, std::string_view bytes) {
    std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

// For findings that the process survives. Going on costs nothing, whereas a restart runs the whole corpus again.
void keep_current_input(const char* kind) {
    if (!current_input.data()) return;
    const fs::path path =
        work / "findings" / target_name / concat(kind, "-", std::hash<std::string_view>()(current_input));
    write_file(path, current_input);
    std::fprintf(stderr, "Test unit written to %s\n", path.c_str());
}

void report(const Broken& broken) {
    static std::set<std::string> places;
    if (!places.insert(broken.place).second) return;
    std::fprintf(stderr, "SUMMARY: broken promise: %s: %s\n", broken.place.c_str(), broken.promise.c_str());
    keep_current_input("promise");
}

std::string flag_value(std::span<char*> arguments, std::string_view name) {
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(name)) return std::string(argument.substr(name.size()));
    }
    throw std::invalid_argument(concat(name, " is missing: tests/fuzz/run starts this program"));
}

} // namespace

bool explained(bool succeeded, const char* file, int line) {
    if (succeeded) return true;
    const std::string_view message = llama_last_error();
    const llama_status status = llama_last_status();
    if (status == LLAMA_STATUS_OK || message.empty()) throw Broken(file, line, "a call failed, and did not say why");
    if (status == LLAMA_STATUS_INTERNAL) throw Broken(file, line, concat("an internal error: ", message));
    if (message.find('\n') != message.npos) throw Broken(file, line, concat("a message of several lines: ", message));
    return false;
}

fs::path seed_path(const fs::path& name) { return work / "seeds" / name; }

std::vector<fs::path> seeds_in(const fs::path& folder) {
    std::vector<fs::path> paths(fs::directory_iterator(seed_path(folder)), {});
    std::ranges::sort(paths);
    return paths;
}

std::string read_file(const fs::path& path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return std::move(bytes).str();
}

std::string scratch_path(std::string_view name) { return scratch / name; }

std::string write_scratch(std::string_view name, std::string_view bytes) {
    write_file(scratch / name, bytes);
    return scratch_path(name);
}

std::string mutated_bytes(std::string bytes, size_t growth) {
    const size_t size = bytes.size();
    bytes.resize(size + growth);
    if (!bytes.empty()) bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    return bytes;
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    const std::map<std::string, Target> targets{{"gguf", gguf_target()},           {"config", config_target()},
                                                {"tokenizer", tokenizer_target()}, {"grammar", grammar_target()},
                                                {"state", state_target()},         {"calls", calls_target()}};
    const std::span arguments(*argv, *argc);
    target = targets.at(target_name = flag_value(arguments, "--target="));
    work = flag_value(arguments, "--work=");
    scratch = flag_value(arguments, "--scratch=");
    llama_log_set([](llama_log_level, const char*, void*) {}, nullptr);
    try {
        target.prepare();
    } catch (const Broken& broken) {
        report(broken);
        std::exit(1);
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    try {
        target.run(current_input = {reinterpret_cast<const char*>(data), size});
    } catch (const Broken& broken) {
        report(broken);
    }
    current_input = {};
    return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
    if (!target.mutated) return LLVMFuzzerMutate(data, size, max_size);
    std::string noise(128, '\0');
    std::ranges::generate(noise, [random = std::mt19937(seed)]() mutable { return static_cast<char>(random()); });
    Choices chance(noise);
    char* const bytes = reinterpret_cast<char*>(data);
    return target.mutated({bytes, size}, chance).copy(bytes, max_size);
}

// UBSan reports each place in the code once, and goes on.
extern "C" void __ubsan_on_report() { keep_current_input("undefined"); }

} // namespace llama::fuzz
