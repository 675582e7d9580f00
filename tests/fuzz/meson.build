# Everything else must be compiled for it too, as `run` does.
executable(
  'fuzzer',
  'calls.cpp',
  'config.cpp',
  'context_calls.cpp',
  'contexts.cpp',
  'fuzzer.cpp',
  'gguf.cpp',
  'grammar.cpp',
  'header.cpp',
  'header_mutator.cpp',
  'heap_mappings.cpp',
  'other_calls.cpp',
  'sampler_calls.cpp',
  'state.cpp',
  'tokenizer.cpp',
  objects: engine_library.extract_all_objects(recursive: false),
  include_directories: public_includes,
  dependencies: core_dependency,
  # The targets only drive the library, and these take longer to compile than the rest of them.
  cpp_args: ['-fno-sanitize=fuzzer-no-link,undefined', '-Wno-unused-command-line-argument'],
  link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=mmap64,--wrap=munmap,--wrap=madvise'],
)
