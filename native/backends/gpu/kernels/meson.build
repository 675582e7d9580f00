# Slang compiles the kernels where it is installed. A source distribution carries its output, and needs no Slang.
generator_python = import('python').find_installation(required: false)
generator = files('../generate.py')
has_slang = generator_python.found() and run_command(generator_python, generator, '--probe', check: false).returncode() == 0
has_kernels = has_slang or fs.is_dir('../generated')
lacks_kernels = 'the GPU kernels need Slang: pip install -r native/backends/gpu/requirements.txt'

if generator_python.found() and find_program('sh', required: false).found()
  in_dist = '"$MESON_PROJECT_DIST_ROOT"/native/backends/gpu/generate.py'
  meson.add_dist_script('sh', '-c', '"$0" -B ' + in_dist, generator_python.full_path())
endif

generated = {}
foreach target, name : {'cuda': 'shared_kernels.cu', 'metal': 'metal_kernels.cpp', 'spirv': 'spirv_kernels.cpp'}
  if has_slang
    command = [generator_python, generator, '@OUTDIR@', '--target', target, '--depfile', '@DEPFILE@']
    generated += {target: custom_target(name, output: name, depfile: name + '.d', command: command)}
  elif has_kernels
    generated += {target: files('../generated' / name)}
  endif
endforeach

# Each plug-in's feature requires has_kernels.
generated_cuda = generated.get('cuda', [])
generated_metal = generated.get('metal', [])
generated_spirv = generated.get('spirv', [])
