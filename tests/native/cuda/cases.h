// A process finds the driver once, so each case, and each variation of one, has a process of its own.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "../check.h"
#include "stand_in.h"

namespace llama::test {

// Fails if the body does, breaks a rule of the driver, or leaves anything behind there.
template <class Body>
void in_child(Body body) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        int status = 0;
        try {
            alarm(120);
            const size_t inherited = stand_in::n_live_objects();
            body();
            CHECK(stand_in::complaints.empty());
            CHECK(stand_in::settings.has_shut_down || stand_in::n_live_objects() == inherited);
        } catch (const std::exception& error) {
            std::printf("%s\n", error.what());
            status = 1;
        }
        std::fflush(nullptr);
        _exit(status);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0, "the child's status is ", status);
}

inline bool has(const std::string& text, const char* part) { return text.find(part) != text.npos; }

// The message of the backend's error, or nothing if there was none.
template <class Action>
std::string error_of(Action action) {
    try {
        action();
        return "";
    } catch (const Error& error) {
        const bool is_shortage = has(error.what(), "out of memory") || has(error.what(), "not one layer fits");
        if (error.status() != (is_shortage ? Status::device_memory : Status::backend)) throw;
        return error.what();
    }
}

} // namespace llama::test
