project(
  'llama-engine',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: [
    'buildtype=release',
    'b_ndebug=if-release',
    'cpp_std=c++20',
    'c_std=c99',
    'warning_level=2',
    # Parsing headers is most of the work of compiling a file, so each library is compiled as one.
    'unity=on',
    'unity_size=1000',
  ],
)

cpp = meson.get_compiler('cpp')
fs = import('fs')
threads = dependency('threads')
is_windows = host_machine.system() == 'windows'

# A compiler that fuses a multiply and an add in one loop and not in another would break the same-bits promise.
add_project_arguments(cpp.get_supported_arguments('-ffp-contract=off', '-fno-math-errno'), language: 'cpp')

if cpp.get_argument_syntax() != 'gcc'
  error('The kernels are written with GNU vector extensions. On Windows, build with MinGW-w64: see docs/platforms.md')
endif
if is_windows
  # The compiler's own libraries go inside ours, which then needs only what comes with Windows.
  add_project_link_arguments('-static', language: ['c', 'cpp'])
  if cpp.get_id() == 'gcc'
    # There GCC spills AVX registers with aligned moves to a stack that it does not align. This needs binutils 2.38.
    add_project_arguments('-Wa,-muse-unaligned-vector-move', language: 'cpp')
  endif
endif

if get_option('native_tests')
  add_project_arguments('-D_GLIBCXX_ASSERTIONS=1', '-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_FAST', language: 'cpp')
endif

if get_option('emulate_tiers')
  add_project_arguments('-DLLAMA_EMULATES_TIERS', language: 'cpp')
endif

# The only C is what Cython writes, and its helpers do not use all their parameters.
add_project_arguments(meson.get_compiler('c').get_supported_arguments('-Wno-unused-parameter'), language: 'c')

public_includes = include_directories('include')
subdir('native')

# The Python package carries the library and its headers. Without it they go where the system keeps such things.
if get_option('python')
  python = import('python').find_installation(pure: false)
  library_dir = python.get_install_dir() / 'llama' / '_native'
  header_dir = library_dir / 'include'
else
  library_dir = get_option(is_windows ? 'bindir' : 'libdir')
  header_dir = get_option('includedir')
endif

exports = files('native/exports.map')
export_args = host_machine.system() in ['darwin', 'windows'] ? [] : [
  '-Wl,--version-script=' + meson.project_source_root() / 'native' / 'exports.map',
]

engine_library = shared_library(
  'llama-engine',
  capi_sources,
  cpp_args: ['-DLLAMA_BUILD', '-DLLAMA_VERSION="@0@"'.format(meson.project_version())],
  include_directories: public_includes,
  dependencies: core_dependency,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: export_args,
  link_depends: exports,
  soversion: 1,
  install: true,
  kwargs: get_option('python') ? {'install_dir': library_dir} : {},
)
engine_dependency = declare_dependency(include_directories: public_includes, link_with: engine_library)

# The GPUs' plug-ins. A folder whose feature is on adds its `sources`, and any other keywords of its module.
# The modules are declared here so that they are built beside the library.
plugins = {}
plugin_defines = ['-DLLAMA_VERSION="@0@"'.format(meson.project_version())]
foreach folder : ['gpu/kernels', 'cuda', 'metal', 'vulkan']
  subdir('native/backends' / folder)
endforeach

plugin_exports = meson.project_source_root() / 'native' / 'backends' / 'gpu' / 'exports.map'
plugin_modules = []
foreach name, settings : plugins
  plugin_modules += shared_module(
    'llama-engine-' + name,
    include_directories: core_includes,
    cpp_args: plugin_defines,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: export_args == [] ? [] : ['-Wl,--version-script=' + plugin_exports, '-Wl,--no-undefined'],
    vs_module_defs: 'native/backends/gpu/exports.def',
    name_suffix: is_windows ? 'dll' : 'so',
    install: true,
    install_dir: library_dir,
    kwargs: settings,
  )
endforeach
summary('GPU plug-ins', plugins.keys(), list_sep: ', ')

install_subdir('include', install_dir: header_dir, strip_directory: true, exclude_files: '.clang-format')

summary_line = 'A fast, reproducible engine for running language models on your own machine'
if get_option('python')
  # A wheel may be put anywhere, and cannot hold the unversioned link that -l looks for.
  library_file = '${libdir}' / fs.name(engine_library.full_path())
  configure_file(
    input: 'wheels/llama-engine.pc.in',
    output: 'llama-engine.pc',
    configuration: {
      'description': summary_line,
      'version': meson.project_version(),
      'libs': is_windows ? library_file : library_file + ' -Wl,-rpath,${libdir}',
    },
    install_dir: library_dir / 'pkgconfig',
  )
else
  import('pkgconfig').generate(
    name: 'llama-engine',
    description: summary_line,
    libraries: ['-L${libdir}', '-lllama-engine'],
  )
endif

if get_option('python')
  add_languages('cython', native: false)
  subdir('llama/_native')
  # Exclusions take no patterns, so name the bytecode folder of each package.
  bytecode = run_command(
    python,
    '-c',
    'import sys, pathlib; root = pathlib.Path(sys.argv[1]); '
    + 'print(*(p.relative_to(root).with_name("__pycache__") for p in root.rglob("__init__.py")))',
    meson.current_source_dir() / 'llama',
    check: true,
  ).stdout().split()
  install_subdir(
    'llama',
    install_dir: python.get_install_dir(),
    exclude_files: binding_sources,
    exclude_directories: bytecode,
  )
endif

if get_option('native_tests')
  subdir('tests/native')
  executable('device-bench', 'tests/bench/device_bench.cpp', dependencies: engine_dependency)
endif
if get_option('fuzzer')
  subdir('tests/fuzz')
endif
