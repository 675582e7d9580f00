foreach name : [
  'deepseek2',
  'gemma',
  'gemma4',
  'gpt2',
  'gpt_oss',
  'granite',
  'llama',
  'mistral3',
  'muse_glimmer',
  'phi3',
  'qwen',
  'smollm3',
]
  families += name
  family_sources += files(name + '.cpp')
endforeach
