# Builds the extension and the program alone, for a server that is patched and installed:
#
#   meson setup _build -Dpg_config=/path/to/pg_config
#   meson install -C _build
#   meson test -C _build

project('pg_retain', 'c',
  license: 'PostgreSQL',
  meson_version: '>=0.57',
  default_options: ['buildtype=debugoptimized', 'warning_level=1', 'b_lundef=false'],
)

fs = import('fs')
pg_config = find_program(get_option('pg_config'))

pg = {}
foreach item : ['bindir', 'cflags', 'cppflags', 'includedir', 'includedir-server',
                'libdir', 'pgxs', 'pkgincludedir', 'pkglibdir', 'sharedir', 'version']
  pg += {item: run_command(pg_config, '--' + item, check: true).stdout().strip()}
endforeach

if not fs.exists(pg['includedir-server'] / 'replication/retention.h')
  error('pg_retain needs PostgreSQL 18 with patches/retention applied, but',
    pg_config.full_path(), 'belongs to an unpatched', pg['version'] + ';',
    '"make install prefix=DIR" builds both server and extension')
endif

# The Makefile finds its files by the same patterns.  After adding a file, run
# "meson setup --reconfigure".
found = {}
foreach kind, pattern : {
  'sources': 'src/*.c src/*/*.c',
  'client': 'client/*.c',
  'scripts': 'pg_retain--*.sql',
  'regress': 'sql/*.sql',
  'tap': 't/*.pl t/group/*.pl t/server/*.pl',
  'soak': 'soak/*.pl',
}
  found += {kind: run_command('sh', '-c', 'cd "$0" && for f in $1; do [ ! -f "$f" ] || echo "$f"; done',
    meson.current_source_dir(), pattern, env: {'LC_ALL': 'C'}, check: true).stdout().split()}
endforeach

# The server's flags carry its warnings and its semantics, such as -fwrapv.
c_args = []
foreach flag : (pg['cflags'] + ' ' + pg['cppflags']).split()
  if flag != '-Wall' and not flag.startswith('-O') and not flag.startswith('-g')
    c_args += flag
  endif
endforeach

shared_module('pg_retain', found['sources'],
  c_args: c_args + ['-I' + pg['includedir-server'], '-I' + pg['includedir']],
  gnu_symbol_visibility: 'hidden',
  name_prefix: '',
  install: true,
  install_dir: pg['pkglibdir'],
)

executable('pg_retain', found['client'],
  c_args: c_args + ['-I' + pg['includedir-server'], '-I' + pg['includedir'],
    '-I' + pg['pkgincludedir'] / 'internal'],
  link_args: ['-L' + pg['libdir'], '-L' + pg['pkglibdir'],
    '-lpgfeutils', '-lpgcommon', '-lpgport', '-lpq', '-lm'],
  install: true,
  install_dir: pg['bindir'],
  install_rpath: pg['libdir'],
)

install_data('pg_retain.control', found['scripts'], install_dir: pg['sharedir'] / 'extension')

# The tests run against the installed extension, each in a folder of its own.
pg_test = fs.parent(fs.parent(pg['pgxs'])) / 'test'
pg_regress = pg_test / 'regress/pg_regress'
testrun = meson.current_build_dir() / 'testrun'
injection_points = fs.exists(pg['sharedir'] / 'extension/injection_points.control')

sh = find_program('sh')
in_new_folder = ['-c', 'rm -rf "$0" && mkdir -p "$0" && exec "$@"']

regress = []
foreach file : found['regress']
  regress += fs.stem(file)
endforeach

commands = {}
if regress.length() > 0
  commands += {'regress': [pg_regress,
    '--bindir', pg['bindir'],
    '--outputdir', testrun / 'regress',
    '--temp-instance', testrun / 'regress/data',
    '--temp-config', 'sql/server.conf',
    '--dbname', 'contrib_regression',
    regress]}
endif
soak = get_option('soak')
foreach file : found['tap'] + (soak ? found['soak'] : [])
  commands += {fs.stem(file): ['perl', '-I', pg_test / 'perl', '-I', '.', '-I', 't', '-I', 't/lib',
    '-I', 'soak/lib', file]}
endforeach

foreach name, command : commands
  env = environment({
    'PG_REGRESS': pg_regress,
    'TESTDATADIR': testrun / name / 'data',
    'TESTLOGDIR': testrun / name / 'log',
    'enable_injection_points': injection_points ? 'yes' : 'no',
    'top_builddir': meson.current_build_dir(),
  })
  env.prepend('PATH', pg['bindir'])
  suite = found['soak'].contains('soak/@0@.pl'.format(name)) ? 'soak' : 'pg_retain'
  test(suite / name, sh,
    args: [in_new_folder, testrun / name, command],
    env: env,
    protocol: 'tap',
    timeout: soak ? 0 : 1000,
    workdir: meson.current_source_dir(),
  )
endforeach
