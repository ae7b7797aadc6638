# make test                     on QEMU, in containers, under the sanitizers, and a short fuzz
# make test-slow                the slow cases, whole: make test only samples the longest
# make test-threads             the suites that use threads, under ThreadSanitizer
# make soak [ENGINE=qemu] [SEED=n]   checked commands amid pauses and forks, for an hour or two
# make run-tests [T=identity]   the plain pass, or only tests/test_identity.*
# make test-kvm [SHORT=1] [T=exec] [ENGINE=qemu]   on KVM, in an emulated host if need be
# make test-fleet-suites [T=exec] [ENGINE=qemu]   the same suites, on PostgreSQL and S3
# make kvm-host                 keep that host up; make kvm-run CMD='dmesg' runs a command in it
# make fuzz [T=token] [FUZZ_SECONDS=600]
# make bench [T=name] [ROUNDS=n]
# make record-release           keep this version's ABI and a home in tests/released
# make lint [TIDY_STEPS=10000]  with a smaller budget for the analyzer's search of each function

PYTHON       ?= /usr/bin/python3
# For each engine. More than there are processors, since many tests wait for a disk or a timer.
TEST_JOBS    ?= $(shell echo $$(($$(nproc) + 1)))
TEST_SECONDS ?= 1200
FUZZ_SECONDS ?= 60
FUZZ_SEED    ?= 0

# The packages that the tests and the linters need.
VENV := build/venv


.PHONY: test check run-tests run-c-tests fuzz run-fuzz bench run-bench lint lint-format lint-tidy \
	lint-shell lint-python lint-go

# The files of a list that T names, with or without "test_" and the extension.
chosen = $(if $(T),$(foreach file,$(1),$(if $(filter $(T) $(T:%=test_%),\
	$(notdir $(file) $(basename $(file)))),$(file))),$(1))
programs = $(call chosen,$(patsubst %.c,$(B)/%,$(wildcard $(1))))

# The suite that every engine must pass.
BEHAVIOUR := exec process files copy isolation embedding recovery worker snapshot snapshot_files \
	streams grants timers crash background terminal code port watch changes quotas image \
	workspace tools guard policy pool failures

C_TESTS      := $(call programs,tests/test_*.c)
SCRIPT_TESTS := $(call chosen,$(wildcard tests/test_*.sh tests/test_*.py))
FUZZERS      := $(call programs,tests/fuzz/*.c)
BENCHES      := $(call programs,tests/bench/*.c)
FIXTURES     := $(patsubst %.c,$(B)/%,$(wildcard tests/fixtures/*.c))
SOAK         := $(B)/tests/soak/soak
SUPPORT      := $(call objects,$(wildcard tests/support/*.c))
REPORTS      := $(abspath $(B))/sanitizer-reports

TEST_CPPFLAGS = -Ilib -Itests -DSPC_REPORTS='"$(REPORTS)"' $(shell $(PKG_CONFIG) --cflags check)
TEST_ENV = SPACE_LIBEXEC='$(abspath $(LIBEXEC))' SPACE_CACHE='$(abspath build/test-cache)' \
	SPACE_TEST_BUILD='$(abspath $(B))' SPACE_TEST_SOURCE='$(CURDIR)'
RUN = $(TEST_ENV) $(PYTHON) tests/support/run.py --timeout $(TEST_SECONDS) --jobs $(TEST_JOBS) \
	$(TALLY:%=--tally %)
RUN_TESTS = $(RUN) $(if $(SANITIZE),--reports '$(REPORTS)')
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# Optimising the tests, or a fuzzer that runs for seconds, takes longer than it saves.
$(B)/obj/tests/test_%.o: UNOPTIMISED := -O0 -U_FORTIFY_SOURCE
$(B)/obj/tests/%.o: tests/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(UNOPTIMISED) $(TEST_CPPFLAGS) -c $< -o $@

$(B)/tests/test_%: $(B)/obj/tests/test_%.o $(SUPPORT) $(STATIC)
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(STATIC) $(call libs,$(WORKER_PACKAGES) check) -o $@
$(B)/tests/test_egress: $(call objects,lib/agent/dns.c lib/agent/names.c lib/gateway/mask.c)
$(B)/tests/test_node: $(call objects,lib/node/tls.c)
$(B)/tests/test_node: private WORKER_PACKAGES += openssl

$(B)/tests/bench/%: $(B)/obj/tests/bench/%.o $(filter-out %/main.o,$(SUPPORT) $(WORKER_OBJECTS)) \
		$(STATIC)
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,$(WORKER_PACKAGES) check) -o $@

# Fixtures run in the jail or in a guest's place, where a sanitizer's runtime cannot start.
$(B)/tests/fixtures/%: SANITIZER :=
$(B)/tests/fixtures/%: $(call unsanitized,tests/fixtures/%.c $(call sources,base wire))
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,libcjson) -o $@

# Loaded into the programs that these kill, or whose calls they make fail.
$(B)/tests/test_crash $(B)/tests/test_failures: | $(B)/tests/preload/fuse.so
$(B)/tests/preload/%: SANITIZER :=
$(B)/tests/preload/%.so: tests/preload/%.c tests/preload/%.h
	@mkdir -p $(@D)
	$(COMPILE) -Itests $(OUR_LDFLAGS) $(LDFLAGS) -shared $< -o $@

# For code outside the library, add a line: $(B)/tests/fuzz/NAME: $(call objects,lib/worker/x.c)
$(B)/tests/fuzz/layer: $(call objects,lib/worker/layer_restore.c lib/worker/layer_scan.c \
	lib/worker/disk.c)
$(B)/tests/fuzz/%: $(B)/obj/tests/fuzz/%.o $(STATIC)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(STATIC) $(call libs,$(WORKER_PACKAGES)) -o $@
$(B)/tests/fuzz/dns: $(call objects,lib/agent/dns.c)
$(B)/tests/fuzz/gateway: $(call objects,$(addprefix lib/gateway/,certificates.c mask.c message.c \
	rewrite.c tls.c)) $(LLHTTP:%=$(B)/obj/%)
$(B)/tests/fuzz/gateway: WORKER_PACKAGES += openssl $(if $(LLHTTP_LIBS),libllhttp)
$(B)/tests/fuzz/http: $(call objects,lib/worker/http.c)
$(B)/tests/fuzz/image: $(call objects,$(addprefix lib/image/oci/,flatten.c furnish.c manifest.c \
	reference.c tar_read.c tar_write.c tree.c))
$(B)/tests/fuzz/image: WORKER_PACKAGES += libarchive
$(B)/tests/fuzz/qmp: $(filter-out %/main.o,$(WORKER_OBJECTS))

ifdef SANITIZE
# Only from -O2 are products and sums fused, and the scores must be the plain build's to the bit.
$(addprefix $(B)/obj/lib/filter/,network.o encoder.o matrix.o): override CFLAGS += -O2
# Checked, the matrix products take thirty times as long. The model's fuzzer does check them.
ifeq ($(findstring fuzzer,$(SANITIZE)),)
$(B)/obj/lib/filter/matrix.o: SANITIZER :=
else
# Unrolled, the checks take a minute to compile.
$(B)/obj/lib/filter/matrix.o: OUR_CFLAGS += -Wno-pass-failed -mllvm -pragma-unroll-threshold=0 \
	-mllvm -unroll-full-max-count=0
endif
$(addprefix $(LIBEXEC)/space-,worker keeper node): $(call objects,tests/sanitizer/options.c)
# As a shared library beside ASan's, gcc's UBSan ignores log_path.
ifeq ($(findstring clang,$(shell $(CC) --version)),)
$(addprefix $(LIBEXEC)/space-,worker keeper node): private OUR_LDFLAGS += -static-libasan -static-libubsan
endif
endif

# Sub-makes, because this one asked pkg-config before the packages were there.
check: test
test:
	@.ci/setup test
	@rm -f $(B)/tally
	@$(MAKE) $(SUBMAKE_FLAGS) run-all-tests short-fuzzers TALLY=$(B)/tally
	@$(MAKE) $(SUBMAKE_FLAGS) run-fuzz $(SHORT_FUZZ) TALLY=$(B)/tally FUZZ_SECONDS=1 FUZZ_SEED=1

# Built in the time that the tests leave.
FUZZ_BUILD = CC=clang SANITIZE=address,undefined,fuzzer-no-link
SHORT_FUZZ = $(FUZZ_BUILD) B=$(B)/short/fuzz CFLAGS='-O0 -g1'
.PHONY: short-fuzzers fuzzers
short-fuzzers: sanitized-tests
	@nice -n 19 $(MAKE) --silent fuzzers $(SHORT_FUZZ)
fuzzers: $(FUZZERS)

# Each case runs once on each engine: under the sanitizers, unless it is slow or a script.
SLOW_TESTS := $(patsubst %.c,$(B)/%,$(shell grep -l 'add_slow_\|"slow"' tests/test_*.c))
# On QEMU, the slow cases of these are left to make test-slow.
SLOWEST := $(addprefix %/test_,background code copy exec failures process recovery snapshot_files)
WORLD_TESTS := $(addprefix tests/test_,connectors.py gateway.py governed_network.py network.py)
# What these test is on the host's side, so make test runs them in containers alone.
HOST_SIDE := $(addprefix %/test_,audit catalog credits denials connectors.py governed_network.py)
ASAN_TESTS := $(C_TESTS:$(B)/%=$(B)/asan/%)
on_both_engines = SPACE_TEST_ENGINE=qemu SPACE_TEST_BRIEF=1 $(filter-out $(3) $(HOST_SIDE),$(1)) \
	SPACE_TEST_ENGINE=container SPACE_TEST_BRIEF= $(2) \
	$(filter $(addprefix %/test_,$(BEHAVIOUR)) $(HOST_SIDE),$(1))

.PHONY: run-all-tests test-slow test-threads soak test-images sanitized-tests c-tests
run-all-tests: all test-images $(VENV)/ready examples $(FIXTURES) $(SOAK) $(SLOW_TESTS) sanitized-tests
	@$(RUN) --reports '$(abspath $(B))/asan/sanitizer-reports' \
		CK_INCLUDE_TAGS=slow $(call on_both_engines,$(SLOW_TESTS),,$(SLOWEST)) \
		CK_INCLUDE_TAGS= SPACE_TEST_ENGINE=qemu SPACE_TEST_BRIEF=1 \
		$(filter-out $(HOST_SIDE),$(SCRIPT_TESTS)) \
		CK_EXCLUDE_TAGS=slow CK_TIMEOUT_MULTIPLIER=3 SPACE_TEST_BUILD='$(abspath $(B))/asan' \
		SPACE_LIBEXEC='$(abspath $(B))/asan/libexec/libspace' \
		$(call on_both_engines,$(ASAN_TESTS),$(WORLD_TESTS),%/test_failures)

test-slow: TEST_SECONDS := 7200
test-slow: all $(VENV)/ready $(FIXTURES) $(SLOW_TESTS) $(filter $(HOST_SIDE),$(C_TESTS))
	@$(RUN) CK_INCLUDE_TAGS=slow SPACE_TEST_ENGINE=qemu $(SLOW_TESTS) CK_INCLUDE_TAGS= \
		$(call chosen,$(WORLD_TESTS) tests/test_python_install.py) $(filter $(HOST_SIDE),$(C_TESTS)) \
		CK_TIMEOUT_MULTIPLIER=30 SPACE_TEST_ENGINE=container \
		SPACE_TEST_EVERY_STEP=1 $(call programs,tests/test_failures.c)

THREADED := $(call programs,tests/test_store.c \
	$(shell grep -l 'pthread_create\|space_scan_start\|space_guard_start\|_listen' tests/test_*.c))
TSAN_TESTS := $(THREADED:$(B)/%=$(B)/tsan/%)
# TSan has a thread of its own, so a keeper could not enter a container's namespaces.
test-threads: all $(FIXTURES)
	@$(MAKE) $(SUBMAKE_FLAGS) all $(TSAN_TESTS) $(FIXTURES:$(B)/%=$(B)/tsan/%) B=$(B)/tsan \
		SANITIZE=thread CFLAGS='-O1 -g1' UNSANITIZED=$(B)/obj
	@TSAN_OPTIONS='suppressions=$(CURDIR)/tests/sanitizer/threads.supp' \
		$(RUN) --reports '$(abspath $(B))/tsan/sanitizer-reports' SPACE_TEST_ENGINE=container \
		CK_TIMEOUT_MULTIPLIER=5 SPACE_TEST_BUILD='$(abspath $(B))/tsan' \
		SPACE_LIBEXEC='$(abspath $(B))/tsan/libexec/libspace' $(TSAN_TESTS) \
		SPACE_TEST_ENGINE=qemu SPACE_TEST_BRIEF=1 $(call chosen,$(WORLD_TESTS)) \
		SPACE_TEST_BRIEF= SPACE_TEST_BUILD='$(abspath $(B))' $(call chosen,tests/test_go.sh)

$(SOAK): $(B)/obj/tests/soak/soak.o $(STATIC)
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,$(LIB_PACKAGES)) -o $@

# Commands, and executions.
soak_size = $(if $(filter container,$(1)),1500000 5000,50000 2000)
soak: all $(SOAK)
	@status=0; $(foreach engine,$(or $(ENGINE),container qemu),$(TEST_ENV) $(SOAK) \
		$(engine) $(call soak_size,$(engine)) $(SEED) || status=1;) exit $$status

# Once a version is out, its record is never changed.
.PHONY: record-release
record-release: all
	@$(TEST_ENV) PYTHONPATH=tests $(PYTHON) -Bm released.record $(VERSION)

# Built while the compiler works. A failure is left for the tests to meet and report.
test-images: all
	@-home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && for image in default data; do \
		$(TEST_ENV) SPACE_HOME=$$home $(B)/bin/space run --image $$image true </dev/null; done

QUICK_LINK = $(if $(shell command -v ld.gold),LDFLAGS=-fuse-ld=gold)
sanitized-tests: all $(FIXTURES)
	@$(MAKE) --no-print-directory c-tests B=$(B)/asan SANITIZE=address,undefined CFLAGS='-Og -g1' \
		UNSANITIZED=$(B)/obj $(QUICK_LINK)

c-tests: all $(FIXTURES) $(C_TESTS)

run-tests: all $(VENV)/ready examples $(FIXTURES) $(SOAK) $(C_TESTS)
	$(if $(strip $(C_TESTS) $(SCRIPT_TESTS)),,$(error no test program is called $(T)))
	@$(RUN_TESTS) $(C_TESTS) $(SCRIPT_TESTS)

run-c-tests: c-tests
	@$(RUN_TESTS) $(C_TESTS)

# Those that use the catalog, but that make their homes through tests/support.
FLEET_SUITES := $(or $(T),$(BEHAVIOUR) audit credits denials catalog join postgres cli_policy \
	python_policy delivery connectors gateway governed_network)
FLEET_PROGRAMS := $(patsubst %.c,$(B)/%,$(wildcard $(FLEET_SUITES:%=tests/test_%.[cp]*)))

.PHONY: test-fleet-suites
test-fleet-suites: all $(FIXTURES) $(FLEET_PROGRAMS)
	@$(TEST_ENV) SPACE_TEST_ENGINE=$(or $(ENGINE),container) PYTHONPATH=tests \
		$(PYTHON) -Bm support.enlist env $(RUN_TESTS) $(FLEET_PROGRAMS)

KVM_SUITES := exec process files copy isolation grants snapshot snapshot_files streams \
	background terminal code port watch changes quotas image workspace tools pool
KVM_TESTS := $(call programs,$(if $(SHORT),tests/kvm/test_hardware.c,tests/kvm/test_*.c \
	$(if $(T),tests/test_*.c,$(KVM_SUITES:%=tests/test_%.c))))
KVM_HOST = $(TEST_ENV) $(PYTHON) tests/kvm/host.py

$(B)/tests/kvm/test_%: $(B)/obj/tests/kvm/test_%.o $(SUPPORT) $(STATIC)
	@mkdir -p $(@D)
	$(LINK) $^ $(call libs,$(WORKER_PACKAGES) check) -o $@

.PHONY: test-kvm run-kvm-tests kvm-host kvm-run
test-kvm:
	@.ci/setup test
	@$(MAKE) $(SUBMAKE_FLAGS) run-kvm-tests

run-kvm-tests: all $(FIXTURES) $(KVM_TESTS)
	$(if $(KVM_TESTS),,$(error no test program is called $(T)))
	@$(if $(SHORT),SPACE_TEST_BRIEF=1) $(KVM_HOST) run tests/kvm/engines.sh \
		'$(or $(ENGINE),qemu firecracker)' $(PYTHON) tests/support/run.py --jobs $(shell nproc) $(KVM_TESTS)

kvm-host: all
	@$(KVM_HOST) keep

kvm-run: export KVM_COMMAND := $(value CMD)
kvm-run: all
	@$(KVM_HOST) run bash -c "$$KVM_COMMAND"

fuzz:
	@.ci/setup test
	@$(MAKE) $(SUBMAKE_FLAGS) run-fuzz $(FUZZ_BUILD) B=$(B)/fuzz \
		$(if $(filter file,$(origin TEST_JOBS)),TEST_JOBS=$$(nproc))

run-fuzz: fuzzers
	@$(RUN) --fuzz $(FUZZ_SECONDS) --fuzz-seed $(FUZZ_SEED) $(FUZZERS)

bench:
	@.ci/setup bench
	@$(MAKE) $(SUBMAKE_FLAGS) run-bench

run-bench: all $(BENCHES)
	@status=0; for program in $(BENCHES); do echo "== $$program"; $(TEST_ENV) $$program || status=1; \
		done; $(if $(filter-out filter,$(T)),,$(MAKE) -s bench-filter || status=1;) \
		$(if $(filter-out gateway,$(T)),,$(MAKE) -s bench-gateway || status=1;) exit $$status

.PHONY: bench-gateway
bench-gateway: all build/bench-venv/ready
	@$(TEST_ENV) PYTHONPATH=tests $(PYTHON) -B tests/bench/gateway.py build/bench-venv/bin/mitmdump

build/bench-venv/ready: tests/bench/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

source_files = $(sort $(shell find $(wildcard include lib bindings examples man tests) -name '$(1)'))
TIDY_TARGETS := $(addprefix lint-tidy/,$(call source_files,*.c))
RUFF := $(VENV)/bin/ruff
RUFF_FLAGS := --isolated --no-cache --line-length 100 --target-version py310

lint:
	@.ci/setup lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync lint-format lint-shell lint-python lint-go \
		lint-tidy

lint-format:
	@clang-format --dry-run --Werror $(call source_files,*.[ch])

.PHONY: $(TIDY_TARGETS)
lint-tidy: $(TIDY_TARGETS)
$(TIDY_TARGETS): lint-tidy/%:
	@clang-tidy --quiet $* -- -std=gnu11 -fno-caret-diagnostics -Wreserved-identifier \
		$(OUR_CPPFLAGS) $(TEST_CPPFLAGS) -DSPC_LIBEXECDIR='"$(LIBEXECDIR)/libspace"' \
		$(TIDY_STEPS:%=-Xclang -analyzer-config -Xclang max-nodes=%)

lint-shell:
	@shellcheck --external-sources --source-path=SCRIPTDIR .ci/run .ci/setup \
		$(call source_files,*.sh) $(call source_files,*.bash)

# With the oldest Go that the package supports, where that is installed.
lint-go:
	@! gofmt -d $(call source_files,*.go) | grep .
	@mkdir -p $(B)/lint-go
	@sed -e 's|@INCLUDEDIR@|$(CURDIR)/include|' -e '/^Requires/d' \
		-e 's|^Libs:.*|Libs: -Wl,--unresolved-symbols=ignore-all|' pkgconfig/libspace.pc.in \
		>$(B)/lint-go/libspace.pc
	@set -e; export PATH="/usr/lib/go-1.19/bin:$$PATH" PKG_CONFIG_PATH='$(abspath $(B))/lint-go' \
		GOCACHE='$(abspath $(B))/lint-go/cache' CGO_CFLAGS=-O0; \
		for module in $(dir $(call source_files,go.mod)); do (cd $$module && go vet ./...); done

lint-python: $(VENV)/ready
	@$(RUFF) check --quiet $(RUFF_FLAGS) --select E,F,W,I,B,UP,SIM $(call source_files,*.py)
	@$(RUFF) format --quiet $(RUFF_FLAGS) --diff $(call source_files,*.py)
	@$(VENV)/bin/mypy --strict --no-error-summary --cache-dir $(B)/mypy-cache bindings/python/*.py \
		bindings/python/src lib/agent/interpreter.py $(wildcard examples/python/*.py)
	@$(VENV)/bin/mypy --strict --no-error-summary --cache-dir $(B)/mypy-cache --ignore-missing-imports \
		--allow-untyped-decorators --no-warn-unused-ignores --no-warn-return-any lib/filter/train/*.py

$(VENV)/ready: tests/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
