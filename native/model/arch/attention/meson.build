foreach name : [
  'granite',
  'llama',
]
  families += name
  family_sources += files(name + '.cpp')
endforeach
