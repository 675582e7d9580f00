encoders = [
  'gemma3',
  'gemma4',
  'gemma4_unified',
  'idefics3',
  'llava',
  'qwen',
  'whisper',
]

list = ''
foreach name : encoders
  core_sources += files(name + '.cpp')
  list += 'LLAMA_ENCODER(@0@) '.format(name)
endforeach
configure_file(output: 'list.h', configuration: {'LLAMA_ENCODERS': list})
core_sources += files('gemma4_grid.cpp', 'qwen_checkpoints.cpp', 'qwen_grid.cpp')
