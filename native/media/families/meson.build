encoders = [
  'gemma3',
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
