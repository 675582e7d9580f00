#include "backends/gpu/scripter.h"

namespace llama::gpu {
namespace {

static_assert(scan_columns == state_strip);

// Short launches keep within drivers' limits on time and on loops.
constexpr uint scan_tokens = 256;

ScanArguments scan_of(const ScanHeads& heads, Value out, Scripter& s) {
    ScanArguments arguments{};
    arguments.batch = s.batch;
    arguments.queries = s.rows(heads.queries), arguments.keys = s.rows(heads.keys),
    arguments.values = s.rows(heads.values);
    arguments.output = s.rows(out);
    arguments.state = static_cast<uint>(heads.state);
    arguments.n_heads = heads.count, arguments.n_keys = heads.n_keys, arguments.tiled = heads.tiled;
    arguments.key_size = heads.key_size(), arguments.value_size = heads.value_size();
    return arguments;
}

ScanArguments scan_of(const ScanHeads& heads, const ScanSteps& time, Value out, Scripter& s) {
    ScanArguments arguments = scan_of(heads, out, s);
    arguments.decays = s.rows(time.steps);
    arguments.bias = s.weights.floats(time.bias);
    arguments.rates = s.weights.floats(time.rates);
    return arguments;
}

void scan(Scan kind, ScanArguments arguments, Scripter& s) {
    const uint depth = round_up(divide_up(arguments.key_size, group_threads / scan_columns), 4u);
    arguments.variant = static_cast<uint>(kind) + 256 * depth;
    arguments.count = scan_tokens;
    for (; arguments.first < s.shape.longest_run; arguments.first += scan_tokens) {
        s.launch("scan_states", {divide_up(arguments.value_size, scan_columns), arguments.n_heads, s.shape.n_runs},
                 arguments, arguments.variant);
    }
}

} // namespace

void write(const op::Convolve& op, Scripter& s) {
    const uint n_taps = op.n_taps();
    const Rows taps =
        op.taps ? Rows{s.weights.floats(op.taps), n_taps, n_taps} : Rows{s.send(op.fixed_taps), 0, n_taps};
    const ConvolveArguments arguments{s.batch,
                                      s.rows(op.in),
                                      taps,
                                      s.rows(op.out),
                                      s.weights.floats(op.bias),
                                      static_cast<uint>(op.state),
                                      static_cast<uint>(op.dilation),
                                      op.silu};
    s.launch_by_row("convolve_rows", op.in.width, arguments);
    s.launch("remember_rows", {groups_for(op.in.width), s.shape.n_runs, 1}, arguments);
}

void write(const op::DeltaRule& op, Scripter& s) {
    ScanArguments arguments = scan_of(op.heads, op.time, op.out, s);
    arguments.strengths = s.rows(op.strengths);
    scan(Scan::delta_rule, arguments, s);
}

void write(const op::SelectiveScan& op, Scripter& s) {
    ScanArguments arguments = scan_of(op.heads, op.time, op.out, s);
    arguments.skips = s.weights.floats(op.skips);
    scan(op.by_column ? Scan::selective_by_column : Scan::selective, arguments, s);
}

void write(const op::Wkv6& op, Scripter& s) {
    ScanArguments arguments = scan_of(op.heads, op.out, s);
    arguments.decays = s.rows(op.decays);
    arguments.bonus = s.weights.floats(op.bonus);
    scan(Scan::wkv6, arguments, s);
}

void write(const op::Wkv7& op, Scripter& s) {
    ScanArguments arguments = scan_of(op.heads, op.out, s);
    arguments.decays = s.rows(op.decays);
    arguments.strengths = s.rows(op.strengths);
    arguments.bonus_output = s.rows(op.bonus_out);
    arguments.bonus = s.weights.floats(op.bonus);
    arguments.key_scales = s.weights.floats(op.key_scales);
    arguments.key_shares = s.weights.floats(op.key_shares);
    scan(Scan::wkv7, arguments, s);
}

} // namespace llama::gpu
