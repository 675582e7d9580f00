modules = ['calls', 'context', 'errors', 'gguf', 'library', 'model', 'sampler']

foreach name : modules
  python.extension_module(
    name,
    name + '.pyx',
    cython_args: ['--include-dir', meson.project_source_root()],
    dependencies: engine_dependency,
    limited_api: '3.11',
    install: true,
    install_rpath: '$ORIGIN',
    subdir: 'llama/_native',
  )
endforeach
