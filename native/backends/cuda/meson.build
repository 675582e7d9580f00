cuda = get_option('cuda').require(host_machine.system() == 'linux', error_message: 'the CUDA plug-in is for Linux')
cuda = cuda.require(has_kernels, error_message: lacks_kernels)
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: cuda)
if not nvcc.found()
  subdir_done()
endif

toolkit = run_command(find_program('toolkit.py'), nvcc.full_path(), get_option('nvidia_architectures'), check: false)
if toolkit.returncode() == 1 and cuda.auto()
  warning('Going on without CUDA:', toolkit.stderr())
  subdir_done()
elif toolkit.returncode() != 0
  error(toolkit.stderr())
endif
cuda_headers = toolkit.stdout().splitlines()[0]
cuda_dependency = declare_dependency(compile_args: ['-isystem' + cuda_headers])

# Uncompressed code loads on older drivers, and the tests' stand-in can read it.
nvcc_args = ['-fatbin', '--no-compress', '--threads=0', '-std=c++20', '-O3', '-I', meson.project_source_root() / 'native']
nvcc_args += toolkit.stdout().splitlines()[1].split()
if get_option('werror') or '-Werror' in get_option('cpp_args')
  nvcc_args += '--Werror=all-warnings'
endif

cuda_kernels = {'shared': generated_cuda}
foreach name : ['attention', 'batch', 'step', 'tile', 'vector']
  cuda_kernels += {name: files('kernels' / name + '.cu')}
endforeach

fatbins = []
foreach name, source : cuda_kernels
  fatbins += custom_target(
    name + '.fatbin',
    input: source,
    output: name + '.fatbin',
    depfile: name + '.d',
    command: [nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  )
endforeach
embedded_fatbins = custom_target(
  input: fatbins,
  output: 'fatbins.cpp',
  command: [find_program('embed.py'), '@OUTPUT@', '@INPUT@'],
)

plugins += {
  'cuda': {
    'sources': [files('api.cpp', 'context.cpp', 'device.cpp', 'driver.cpp', 'modules.cpp', 'queue.cpp'), embedded_fatbins],
    'dependencies': [cuda_dependency, dependency('dl'), threads],
  },
}
