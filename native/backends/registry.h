// Which devices there are, and what their names mean. Only a question about GPUs loads a driver.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backends/plug_in.h"
#include "graph/backend.h"

namespace llama {

// "cpu", "reference", a GPU such as "cuda:1", or an API's best such as "vulkan". llama.cpp's "CUDA1" and "none" serve
// too. An absent device is an error, never a fallback.
const Backend& find_backend(std::string_view name);

// The CPU, the reference, and then all_gpus().
std::vector<const Backend*> all_backends();
// Through every API, so a card may be listed twice.
std::vector<const Gpu*> all_gpus();

// Those that are used unasked: each discrete card once, or else the best integrated one.
std::vector<const Gpu*> best_gpus(std::vector<const Gpu*> gpus);

// What a model may run on. The host takes whatever the GPUs do not.
struct Devices {
    const Backend* host;
    std::vector<const Gpu*> gpus = {};
    bool are_named = true;
};

// One name, or those of several GPUs with commas between them. With none, $LLAMA_DEVICE or else the best GPUs.
// Unless GPUs are wanted none is given, though those that are named must exist.
Devices find_devices(std::string_view names, bool wants_gpus = true);

} // namespace llama
