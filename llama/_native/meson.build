modules = [
  'adapter',
  'calls',
  'constraints',
  'context',
  'draft',
  'embedding',
  'entries',
  'errors',
  'gguf',
  'library',
  'media',
  'model',
  'outline',
  'profile',
  'quantize',
  'routes',
  'sampler',
]

# What an installed package has no use for.
binding_sources = ['_native/meson.build', '_native/capi.pxd']

foreach name : modules
  binding_sources += ['_native' / name + '.pyx', '_native' / name + '.pxd']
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
