project('calc', 'c')
fs = import('fs')
bonus = fs.read('read.h').to_int()
if fs.is_file('extra.h')
  bonus += 1
endif
subdir('measure')
configure_file(input: 'table.txt', output: 'table.inc', copy: true)
executable('check', 'check.c', 'calc.c', 'listed.h', include_directories: 'include', c_args: f'-DBONUS=@bonus@')
executable('tool', 'tool.c', 'warns.c')
