#!/bin/sh
# Builds ./bundle/plugin.so, which needs a symbol that only the libgcc_s beside it has.
set -e
mkdir -p bundle && cd bundle
echo 'GCC_100.0 { global: __from_the_future; };' >versions
echo 'int __from_the_future(void) { return 42; }' >libgcc.c
echo 'int __from_the_future(void); int answer(void) { return __from_the_future(); }' >plugin.c
gcc -shared -fPIC libgcc.c -Wl,--version-script=versions,-soname=libgcc_s.so.1 -o libgcc_s.so.1
gcc -shared -fPIC plugin.c ./libgcc_s.so.1 -Wl,-rpath="$PWD" -o plugin.so
