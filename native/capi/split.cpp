#include "gguf/split.h"

#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

namespace {

// Half a path would name another file, so one that does not fit is a failure.
int32_t write_path(char* buffer, size_t size, auto produce) {
    return guard(0, [&] {
        const std::string path = produce();
        if (path.size() >= size)
            fail(Status::invalid_argument, "the path needs ", path.size() + 1, " bytes, not ", size);
        not_null(buffer, "the buffer")[path.copy(buffer, path.size())] = '\0';
        return static_cast<int32_t>(path.size());
    });
}

} // namespace

int32_t llama_split_path(char* split_path, size_t maxlen, const char* path_prefix, int32_t split_no,
                         int32_t split_count) {
    return write_path(split_path, maxlen,
                      [&] { return gguf::part_path(not_null(path_prefix, "path_prefix"), split_no, split_count); });
}

int32_t llama_split_prefix(char* split_prefix, size_t maxlen, const char* split_path, int32_t split_no,
                           int32_t split_count) {
    return write_path(split_prefix, maxlen, [&] {
        const auto prefix = gguf::part_prefix(not_null(split_path, "split_path"), split_no, split_count);
        if (!prefix)
            fail(Status::invalid_argument, "'", split_path, "' is not part ", split_no + 1, " of ", split_count);
        return *prefix;
    });
}
