# make [SLURM_VERSION=24.11]          build, for the installed Slurm's header or for that release
# make install [DESTDIR=] [PREFIX=]   install
# make deb | rpm | dist               packages and a source tarball, in dist/
# make [deb | rpm] ARCH=aarch64       the same for Arm, on an x86-64 machine
# make gpu-kit | gpu-judge RESULTS=   see docs/gpu-kit.md
# make demo | test | test-all | lint  see docs/testing.md

PREFIX ?= /usr
LIBDIR ?= $(PREFIX)/lib
UNITDIR ?= $(PREFIX)/lib/systemd/system
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions
CARGO ?= cargo
CARGO_FLAGS ?=
DIST ?= dist
export CARGO SLURM_VERSION SLURM_HEADER

# Only the command line sets ARCH, because many sites have a variable of that name in the environment.
MACHINE := $(shell uname -m)
ARCH := $(MACHINE)
BUILD := --locked --target-dir target $(CARGO_FLAGS)
TARGET := target
LINKER := $(CC)
ifneq ($(ARCH),$(MACHINE))
ifneq ($(ARCH),aarch64)
$(error ARCH=$(ARCH) cannot be built on this machine. Leave ARCH out, or write ARCH=aarch64)
endif
BUILD += --target aarch64-unknown-linux-gnu
TARGET := target/aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
LINKER := $(CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER)
endif

OUT := $(TARGET)/release
RELEASE := --release $(BUILD)
# The guard starts before all other libraries, and a thread's cancellation unwinds through its close.
# Before glibc 2.34, dlsym and dlopen are in libdl. It is linked to a stand-in for that, which gives
# them no version, so that it loads in a container with any glibc.
GUARD_FLAGS := -C link-arg=-Wl,-z,initfirst -C force-unwind-tables=yes -L $(TARGET)/stand-in -l dylib:+verbatim=libdl.so.2
SOURCES := Cargo.toml Cargo.lock $(shell find libs policy spank-plugin helper runner analysis cli -path libs/protocol/fuzz -prune -o -type f -print)

.PHONY: all built install install-base install-helper deb rpm dist lint clean
.NOTPARALLEL:

all:
# Together, so that they share one build of their libraries.
	$(CARGO) build $(RELEASE) -p slurm-nsys-plugin -p slurm-nsys-preload -p slurm-nsys-runner --lib --bin prepare --bin sweeper
	$(CARGO) build $(RELEASE) -p slurm-nsys-cli
# Alone, so that it gets no feature that another crate asks of a library.
	$(CARGO) build $(RELEASE) -p slurm-nsys-helper
# The runner may start inside a container, with another libc or none.
	$(CARGO) rustc $(RELEASE) -p slurm-nsys-runner --bin task -- -C target-feature=+crt-static
	mkdir -p $(TARGET)/stand-in && echo 'void dlsym(void) {} void dlopen(void) {}' \
	    | $(LINKER) -shared -fPIC -nostdlib -Wl,-soname,libdl.so.2 -o $(TARGET)/stand-in/libdl.so.2 -x c -
	$(CARGO) rustc --profile guard $(BUILD) -p slurm-nsys-guard \
	    --features library --crate-type cdylib -- $(GUARD_FLAGS)
	@touch $(OUT)/.built

# After `make`, `sudo make install` needs no cargo.
$(OUT)/.built: $(SOURCES)
	$(MAKE) all

built: $(if $(SLURM_VERSION)$(SLURM_HEADER),all,$(OUT)/.built)

# $(call install_text,FILES,FOLDER), with the paths in them moved to this installation's
install_text = for file in $(1); do \
    sed 's,/usr/lib/slurm-nsys,$(LIBDIR)/slurm-nsys,; s,/usr/\(libexec\|share\)/slurm-nsys,$(PREFIX)/\1/slurm-nsys,' $$file \
    | install -D -m 644 /dev/stdin '$(DESTDIR)$(2)'/$${file\#\#*/} || exit; done

install: install-base install-helper

# Nothing here is setuid. It is all that a login node needs.
install-base: built
	install -D -m 644 $(OUT)/libspank_nsys.so '$(DESTDIR)$(LIBDIR)/slurm-nsys/spank_nsys.so'
	install -D -m 755 $(OUT)/task '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/task'
	install -D -m 755 $(OUT)/prepare '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/prepare'
	install -D -m 755 $(OUT)/sweeper '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/sweeper'
	install -D -m 755 $(OUT)/workload '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/workload'
	install -D -m 644 $(OUT)/libnsys_perf.so '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/libnsys_perf.so'
	install -D -m 644 $(TARGET)/guard/libnsys_guard.so '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/libnsys_guard.so'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/slurm-nsys/examples' packaging/examples/*
	install -D -m 755 $(OUT)/slurm-nsys '$(DESTDIR)$(PREFIX)/bin/slurm-nsys'
	install -D -m 644 packaging/completions/slurm-nsys.bash '$(DESTDIR)$(PREFIX)/share/bash-completion/completions/slurm-nsys'
	install -D -m 644 packaging/completions/slurm-nsys.zsh '$(DESTDIR)$(ZSHDIR)/_slurm-nsys'
	$(call install_text,packaging/plugstack.conf,$(PREFIX)/share/slurm-nsys)
	$(call install_text,packaging/man/*.1,$(PREFIX)/share/man/man1)
	$(call install_text,packaging/man/*.5,$(PREFIX)/share/man/man5)
	$(call install_text,packaging/man/*.7,$(PREFIX)/share/man/man7)
	test -e '$(DESTDIR)/etc/slurm-nsys/policy.toml' \
	    || install -D -m 644 packaging/policy.toml '$(DESTDIR)/etc/slurm-nsys/policy.toml'

install-helper: built
	install -D -m 4755 $(OUT)/helper '$(DESTDIR)$(PREFIX)/libexec/slurm-nsys/helper'
	install -D -m 644 packaging/tmpfiles.conf '$(DESTDIR)$(PREFIX)/lib/tmpfiles.d/slurm-nsys.conf'
	$(call install_text,packaging/slurm-nsys-*.service packaging/slurm-nsys-*.timer,$(UNITDIR))
	$(call install_text,packaging/man/*.8,$(PREFIX)/share/man/man8)

deb rpm:
	packaging/build $@ '$(DIST)' $(ARCH)

dist:
	packaging/source --vendor '$(DIST)'

include tests/tests.mk

# Not `git ls-files`, since a source tarball has no repository.
find_sources = find . \( -name .git -o -name target -o -path ./vendor -o -path ./dist \) -prune -o -type f
is_shell_script = FILENAME ~ /\.(ba)?sh$$/ || /^.!.*[ \/](ba)?sh$$/

lint:
	$(CARGO) fmt --all --check
	$(CARGO) check --locked --workspace
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(CARGO) run --locked --quiet -p slurm-nsys-layout
	shellcheck $$($(find_sources) -exec awk '$(is_shell_script) { print FILENAME } { nextfile }' {} +)
	ruff check --no-cache $$($(find_sources) -name '*.py' -print)
	biome lint --error-on-warnings $$($(find_sources) -name '*.js' -print)
	mandoc -Tlint -Wwarning packaging/man/*

clean:
	rm -rf target dist
