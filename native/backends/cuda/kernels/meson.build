# Compiles the fatbins and finds cuda.h, if there is an nvcc that can.
cuda = cuda.require(not is_windows, error_message: 'on Windows, name the kernels with -Dnvidia_kernels: see docs/platforms.md')
cuda = cuda.require(has_kernels, error_message: lacks_kernels)
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: cuda)
if not nvcc.found()
  subdir_done()
endif

toolkit = run_command(find_program('../toolkit.py'), nvcc.full_path(), get_option('nvidia_architectures'), check: false)
if toolkit.returncode() == 1 and cuda.auto()
  warning('Going on without CUDA:', toolkit.stderr())
  subdir_done()
elif toolkit.returncode() != 0
  error(toolkit.stderr())
endif
cuda_headers = toolkit.stdout().splitlines()[0]

# Uncompressed code loads on older drivers, and the tests' stand-in can read it.
nvcc_args = ['-fatbin', '--no-compress', '--threads=0', '-std=c++20', '-O3', '-I', meson.project_source_root() / 'native']
nvcc_args += toolkit.stdout().splitlines()[1].split()
if get_option('werror') or '-Werror' in get_option('cpp_args')
  nvcc_args += '--Werror=all-warnings'
endif

foreach name : cuda_kernels
  fatbins += custom_target(
    name + '.fatbin',
    input: name == 'shared' ? generated_cuda : name + '.cu',
    output: name + '.fatbin',
    depfile: name + '.d',
    command: [nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  )
endforeach

# What -Dnvidia_kernels takes.
run_target(
  'export-cuda-kernels',
  command: ['install', '-D', '-m644', '-t', meson.project_build_root() / 'cuda-kernels', fatbins, cuda_headers / 'cuda.h'],
)
