foreach name : [
  'granitehybrid',
  'jamba',
  'lfm2',
  'mamba',
  'qwen35',
  'qwen4exp',
  'rwkv6',
  'rwkv7',
]
  families += name
  family_sources += files(name + '.cpp')
endforeach
