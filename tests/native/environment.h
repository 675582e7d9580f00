#pragma once

#include <cstdlib>

namespace llama::test {

// Null removes the variable.
inline void set_variable(const char* name, const char* value) {
#ifdef _WIN32
    _putenv_s(name, value ? value : "");
#else
    value ? setenv(name, value, true) : unsetenv(name);
#endif
}

} // namespace llama::test
