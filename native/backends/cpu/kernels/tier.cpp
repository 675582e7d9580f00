// Compiled once for each instruction set.
#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/kv_blocks.h"
#include "backends/cpu/kernels/probes.h"
#include "backends/cpu/kernels/products.h"
#include "backends/cpu/kernels/rows.h"

namespace llama::cpu {

const Kernels& LLAMA_TIER::kernels() {
    static constexpr Kernels table{
        .name = tier_name,
        .lanes = lanes,
        .format = format_kernels,
        .quantize_32 = quantize_32,
        .quantize_256 = quantize_256,
        .finish = finish,
        .expand_keys = expand_keys,
        .expand_values = expand_values,
        .attend = {nullptr, attend<1>, attend<2>, attend<3>, attend<4>, attend<5>, attend<6>},
        .merge_partial = merge_partial,
        .norm = norm,
        .elementwise = elementwise,
        .rotate = rotate,
        .to_halves = saturate_to_halves,
        .mix = mix,
        .recurrent = &recurrent_kernels,
        .read_probe = read_probe,
        .integer_probe = integer_probe,
        .float_probe = float_probe,
    };
    return table;
}

} // namespace llama::cpu
