// A stand-in for NVIDIA's libcuda.so.1, which holds its callers to the driver's rules. It runs no kernel but the copy.
// Any program can use it through LD_LIBRARY_PATH. This is what a test may set and see.
#pragma once

#include <cuda.h>

#include <map>
#include <string>
#include <vector>

namespace llama::stand_in {

struct Card {
    std::string name = "Stand-in H100";
    int architecture = 90;
    size_t total_bytes = size_t{80} << 30;
    bool prohibited = false;
};

struct Settings {
    std::vector<Card> cards = {{}};
    int driver_version = CUDA_VERSION;
    int code_architecture = 90; // what the kernels seem to have been compiled for

    // The call that fails, counted as Counts::calls. Calls that give something back never do.
    int failing_call = 0;
    CUresult failure = CUDA_ERROR_OUT_OF_MEMORY;
    bool failure_lasts = false; // as when the device is lost

    CUresult loading = CUDA_SUCCESS; // what becomes of a module
    bool spoils_captures = false;    // as another thread does by waiting for the whole device
    bool host_is_capturing = false;  // in the global mode, which bars other threads from allocating and waiting
    bool has_shut_down = false;
};

struct Counts {
    int calls = 0, contexts = 0, graphs = 0, waits = 0;
    int launches = 0, graph_launches = 0;    // the first leaves out what is captured
    int early_starts = 0;                    // among the kernels that ran
    std::map<std::string, int> kernels = {}; // that ran
};

extern Settings settings;
extern Counts counts;
// The rules that were broken. Each is also printed, and fails its call.
extern std::vector<std::string> complaints;

// Contexts, memory, modules, streams and graphs that have not been given back.
size_t n_live_objects();
bool is_running();

} // namespace llama::stand_in
