foreach name : [
  'bert',
  'nomic_bert',
  't5',
]
  families += name
  family_sources += files(name + '.cpp')
endforeach
