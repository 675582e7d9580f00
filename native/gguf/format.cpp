#include "gguf/format.h"

#include "base/error.h"

namespace llama::gguf {

void check_name(std::string_view name, const char* what) {
    if (name.empty()) fail(Status::invalid_argument, "a ", what, " is empty");
    if (name.size() > limits::name_bytes) {
        fail(Status::invalid_argument, "the ", what, " ", quote(name), " has ", name.size(), " bytes; the limit is ",
             limits::name_bytes);
    }
    if (name.find('\0') != name.npos) fail(Status::invalid_argument, "the ", what, " ", quote(name), " holds a NUL");
}

} // namespace llama::gguf
