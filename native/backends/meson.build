core_sources += files(
  'cpu/attention.cpp',
  'cpu/backend.cpp',
  'cpu/limits.cpp',
  'cpu/matmul.cpp',
  'cpu/recurrent.cpp',
  'cpu/retrieval.cpp',
  'cpu/routing.cpp',
  'cpu/rows.cpp',
  'cpu/short_codebooks.cpp',
  'cpu/tiers.cpp',
  'cpu/weights.cpp',
  'gpu/backend.cpp',
  'gpu/batch_tables.cpp',
  'gpu/executor.cpp',
  'gpu/fusions.cpp',
  'gpu/heap.cpp',
  'gpu/hosted/blocks.cpp',
  'gpu/hosted/cache.cpp',
  'gpu/hosted/courier.cpp',
  'gpu/hosted/executor.cpp',
  'gpu/hosted/host_side.cpp',
  'gpu/hosted/link.cpp',
  'gpu/hosted/residence.cpp',
  'gpu/hosted/stream.cpp',
  'gpu/limits.cpp',
  'gpu/ops/attention.cpp',
  'gpu/ops/experts.cpp',
  'gpu/ops/product_grids.cpp',
  'gpu/ops/products.cpp',
  'gpu/ops/recurrent.cpp',
  'gpu/ops/retrieval.cpp',
  'gpu/ops/rows.cpp',
  'gpu/packing.cpp',
  'gpu/pages.cpp',
  'gpu/program.cpp',
  'gpu/scripter.cpp',
  'gpu/transfer.cpp',
  'gpu/weights.cpp',
  'host_pages.cpp',
  'placement/demand.cpp',
  'placement/footprint.cpp',
  'placement/hosting.cpp',
  'placement/placement.cpp',
  'placement/plan.cpp',
  'placement/sites.cpp',
  'placement/split_graph.cpp',
  'placement/split_memory.cpp',
  'placement/split_residence.cpp',
  'placement/workload.cpp',
  'plug_in.cpp',
  'probe.cpp',
  'reference/attention.cpp',
  'reference/backend.cpp',
  'reference/experts.cpp',
  'reference/products.cpp',
  'reference/recurrent.cpp',
  'reference/retrieval.cpp',
  'reference/rows.cpp',
  'registry.cpp',
  'rehearsal.cpp',
)

# The kernels, once for each instruction set. cpu/tiers.cpp picks one at run time.
tiers = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  avx512bw = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
  avx512 = avx512bw + ['-mavx512vnni']
  # Its few new instructions are in assembly, so the compiler need not know them.
  avxvnni = avx2
  if get_option('emulate_tiers')
    emulator = meson.project_source_root() / 'tests' / 'native' / 'emulated_x86.h'
    avx512 = avx2 + ['-include', emulator, '-O1', '-Wno-unused-function', '-Wno-psabi', '-Wno-ignored-attributes']
    avx512bw = avx512
    avxvnni = avx512
  endif
  tiers += {'avx2': avx2, 'avxvnni': avxvnni, 'avx512bw': avx512bw, 'avx512': avx512}
elif host_machine.cpu_family() == 'aarch64'
  tiers += {'dotprod': ['-march=armv8.2-a+dotprod'], 'i8mm': ['-march=armv8.2-a+dotprod+i8mm']}
endif

foreach tier, flags : tiers
  kernel_libraries += static_library(
    'kernels-' + tier,
    'cpu/kernels/formats.cpp',
    'cpu/kernels/recurrent.cpp',
    'cpu/kernels/tier.cpp',
    cpp_args: flags + ['-DLLAMA_TIER=' + tier, '-DLLAMA_TIER_' + tier],
    kwargs: core_settings,
  )
endforeach
