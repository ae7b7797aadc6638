#!/bin/sh
# The Go package against an installed library.
set -eu
. "$SPACE_TEST_SOURCE/tests/support/lib.sh"

# The oldest Go that the package supports also compiles quickest. GO names another.
GO=${GO:-$(PATH=/usr/lib/go-1.19/bin:$PATH command -v go)}

# Go's cache remembers where the library was, so the prefix stays put. With `-o all`, make installs
# what is built, and does not relink it for that prefix under the other tests.
prefix=$SPACE_TEST_BUILD/go-prefix
rm -rf "$prefix"
make -s -C "$SPACE_TEST_SOURCE" -o all install B="$SPACE_TEST_BUILD" PREFIX="$prefix"
unset SPACE_LIBEXEC

# The cache does not notice a changed C header, but it does notice changed flags.
CGO_CPPFLAGS=-DHEADERS=$(cat "$prefix"/include/space/*.h | cksum | cut -d' ' -f1)
export CGO_CPPFLAGS CGO_ENABLED=1 GOCACHE="$SPACE_TEST_BUILD/go-cache" GOFLAGS=-buildvcs=false \
    GOPROXY=off PKG_CONFIG_PATH="$prefix/lib/pkgconfig" CGO_CFLAGS=-O0

# The race detector needs a standard library of its own, which is quicker to compile unoptimised.
compile() {
    verb=$1
    shift
    if [ -n "${SPACE_TEST_BRIEF:-}" ]; then
        echo 'SKIP the race detector: make test-threads runs it'
    else
        set -- -race -gcflags='all=-N -l -dwarf=false' "$@"
    fi
    "$GO" "$verb" -ldflags='-s -w' "$@"
}

the_package_passes_its_tests() {
    cd "$SPACE_TEST_SOURCE/bindings/go"
    compile test -vet=off -c -o "$scratch/tests"
    status=0
    "$scratch/tests" -test.v -test.timeout 10m >"$scratch/log" 2>&1 || status=$?
    sed -n 's/^--- PASS: .*/passed/p' "$scratch/log" | while read -r line; do record "$line"; done
    if [ "$status" != 0 ] || ! grep -q '^--- PASS' "$scratch/log"; then
        fail "$(grep -v '^=== RUN\|^--- PASS' "$scratch/log")"
    fi
}

a_module_outside_the_checkout_runs_the_example() {
    mkdir "$scratch/module"
    cd "$scratch/module"
    cp "$SPACE_TEST_SOURCE/examples/go/main.go" .
    "$GO" mod init outside 2>/dev/null
    "$GO" mod edit -require libspace@v0.0.0 -replace "libspace=$SPACE_TEST_SOURCE/bindings/go"
    compile build
    ldd outside | grep -qF "$prefix/lib/libspace.so.0" || fail 'it does not use the installed library'
    SPACE_HOME=$scratch/home ./outside | grep -q '^Hello from Linux [0-9]' || fail 'no greeting'
    assert_equal "$(ls "$scratch/home/sandboxes")" ''
}

check the_package_passes_its_tests
check a_module_outside_the_checkout_runs_the_example
