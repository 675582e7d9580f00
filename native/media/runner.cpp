#include "media/runner.h"

#include <numeric>

#include "base/arithmetic.h"

namespace llama::media {
namespace {

// A few small stages run again for each tile. Others give their scratch back, as together they would take too much.
constexpr int most_rows_kept = 2048;
constexpr size_t most_stages_kept = 3;

} // namespace

Rows Runner::run(const Graph& stage, const Rows& in, const Whereabouts& where) {
    const int n_rows = in.count();
    std::vector<int32_t> numbers(n_rows); // of rows, and of pages
    std::iota(numbers.begin(), numbers.end(), 0);

    std::vector<Run> runs;
    int n_pages = 0;
    for (int first = 0; const int length : where.groups.empty() ? std::span(&n_rows, 1) : where.groups) {
        Run& run = runs.emplace_back(Run{.first_row = first, .n_rows = length, .first_slot = 0, .n_encoded = length});
        first += length;
        if (!stage.memory.uses(Pool::encoded)) continue;
        run.pages[Pool::encoded] = std::span(numbers).subspan(n_pages, divide_up(length, page_slots));
        n_pages += divide_up(length, page_slots);
    }

    Compiled compiled = std::move(kept_[&stage]);
    kept_.erase(&stage);
    if (!compiled.pages) compiled.pages = residence_.make_pages(stage.memory);
    for (; compiled.n_pages < n_pages; ++compiled.n_pages) compiled.pages->add_page(Pool::encoded);
    if (compiled.n_rows < n_rows) {
        compiled.executor.reset();
        compiled.executor = residence_.compile(stage, *compiled.pages, compiled.n_rows = n_rows);
    }

    Rows out(n_rows, stage.result.width);
    compiled.executor->run({
        .positions = where.positions.empty() ? numbers : where.positions,
        .tokens = nullptr,
        .vectors = in.values.data(),
        .runs = runs,
        .outputs = numbers,
        .result = out.values.data(),
        .threads = *threads_,
        .poll = poll_,
        .stage = Stage::encoder,
        .axes = where.axes,
    });
    if (n_rows <= most_rows_kept && kept_.size() < most_stages_kept) kept_[&stage] = std::move(compiled);
    return out;
}

} // namespace llama::media
