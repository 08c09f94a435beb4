# The test targets of the Makefile. docs/testing.md describes them.

.PHONY: demo check test test-all smoke linters downloads
.PHONY: unit page perfetto without-slurm e2e privileged cuda torch vm vm-smoke packages test-debs soak fuzz
.PHONY: bench bench-recipes accuracy fidelity
.PHONY: arm arm-smoke arm-packages arm-unit arm-vm
.PHONY: gpu-kit gpu-judge gpu-rehearsal test-gpu

SLURM ?= 24.11
NSYS ?= 2023.4
ONLY ?=

demo:
	@tests/demo/run

check:
	@tests/parallel commands --jobs=3 'make without-slurm' 'make unit' 'make lint'

test: unit page without-slurm e2e privileged

lint: export PATH := $(PATH):$(abspath target/linters/bin)
lint: linters

linters:
	@tests/install-tools

unit:
	$(CARGO) test --locked --workspace

# Needs Chromium.
page:
	$(CARGO) test --locked --workspace --features slurm-nsys-cli/browser --test page

# Needs Chromium and micromamba.
perfetto:
	@tests/perfetto/install target/perfetto
	$(CARGO) test --locked --workspace --features slurm-nsys-cli/browser --test perfetto -- $(ONLY)

PRODUCT := $(SOURCES) Makefile $(wildcard packaging/* packaging/*/*)

# tests/cluster copies one of these installs, so a change of the Slurm release rebuilds nothing.
# Its name is 24.11 or 24.11-aarch64. The directory is private, because it holds the setuid helper.
target/installed/%.stamp: $(PRODUCT)
	install -d -m 700 $(@D) && rm -rf $@ $(@D)/$* && touch $@.new
	flock target/install.lock $(MAKE) install PREFIX=/usr CARGO_FLAGS=--quiet DESTDIR=$(@D)/$* \
	    $(join SLURM_VERSION= $(if $(findstring -,$*),ARCH=),$(subst -, ,$*))
	mv $@.new $@

# With --workspace, the dependencies get the same features as in `make unit`, and are compiled once.
CARGO_TEST := $(CARGO) test --locked --workspace --features slurm-nsys-tests/in-cluster
run_e2e = @$(CARGO_TEST) --test e2e --config 'target."cfg(all())".runner = "$(1) --"' -- $(2)
VERSIONS = --slurm=$(SLURM) --nsys=$(NSYS)

# Both take the flags of tests/cluster, and then the arguments of the test binary.
in_one_cluster = $(call run_e2e,tests/cluster $(VERSIONS) $(1) --root --carry,$(2))
in_clusters = $(call run_e2e,tests/parallel suite $(addprefix --cluster=,$(VERSIONS) $(1)),$(2))

skip = $(addprefix --skip=,$(1))

without-slurm:
	$(call in_clusters,--no-slurm,$(or $(ONLY),without_slurm::))

# These modules have targets of their own. Only the cluster with nsys 2026.1 has conda's programs.
NOT_E2E = without_slurm:: privileged:: broker:: vm:: arm:: packaged:: soak:: cuda:: torch:: kit:: benchmark \
    $(if $(filter 2026.1,$(NSYS)),,conda::)

e2e:
	$(call in_clusters,,$(call skip,$(NOT_E2E)) $(ONLY))

privileged:
	$(call in_clusters,--gpus=a100,--skip=benchmark $(or $(ONLY),privileged:: broker:: soak::short))

# Needs micromamba.
cuda:
	$(call in_one_cluster,--cuda,--test-threads=2 $(or $(ONLY),cuda::))

# These need micromamba.
torch accuracy bench-recipes: NSYS = 2026.1

torch:
	$(call in_one_cluster,--torch,--test-threads=1 $(or $(ONLY),torch::))

PACKAGES := target/packages-$(SLURM)

# Each kind of package is built in two revisions, so that the tests can upgrade.
$(PACKAGES)/%.stamp: $(PRODUCT) $(wildcard *.md docs/* LICENSE-*)
	rm -rf $@ $(@D)/$* && mkdir -p $(@D) && touch $@.new
	for revision in 1 2; do \
	    log=$$(SLURM_VERSION=$(SLURM) REVISION=$$revision packaging/build $* $(@D)/$*/$$revision 2>&1) \
	    || { echo "$$log"; exit 1; }; done
	mv $@.new $@

# `make vm` and `make packages` may run side by side, and share the debs.
build_packages = @mkdir -p target && flock $(PACKAGES).lock $(MAKE) --silent $(PACKAGES)/$(1).stamp

test-debs:
	$(call build_packages,deb)

packages: test-debs
	$(call build_packages,rpm)
	PACKAGES='$(abspath $(PACKAGES))' SLURM_VERSION=$(SLURM) $(CARGO_TEST) --test packages -- $(ONLY)
	$(call in_one_cluster,--gpus=a100 --packages=$(abspath $(PACKAGES)),--test-threads=1 $(or $(ONLY),packaged::))

vm: test-debs
	$(call in_one_cluster,--gpus=a100 --vm --packages=$(abspath $(PACKAGES)),--test-threads=1 $(or $(ONLY),vm:: broker::))

vm-smoke: ONLY = vm::deb:: vm::beside_a_job_with_a_broker vm::the_timer_undoes
vm-smoke: vm

arm: arm-packages arm-unit

# These simulations take minutes under emulation, and nothing in them depends on the processor.
arm-smoke: ONLY = $(call skip,ledger::tests:: random_jobs_get counters_are_folded)
arm-smoke: arm

# Nothing runs these programs, and without optimisation they build in a third of the time.
# The guard is small, and is built as always.
arm-packages: export CARGO_PROFILE_RELEASE_OPT_LEVEL = 0
arm-packages: export CARGO_PROFILE_GUARD_OPT_LEVEL = 3
arm-packages:
	@tests/install-tools debhelper rpm
	rm -rf target/packages-arm
	for kind in deb rpm; do \
	    log=$$(tests/arm $(MAKE) $$kind ARCH=aarch64 SLURM_VERSION=$(SLURM) DIST=target/packages-arm 2>&1) \
	    || { echo "$$log"; exit 1; }; done
	PACKAGES='$(abspath target/packages-arm)' $(CARGO_TEST) --test packages -- --ignored arm::

# $(call on_arm,RUNNER)
on_arm = tests/arm cargo test --locked --target aarch64-unknown-linux-gnu --config 'target."cfg(all())".runner = "$(1)"'

# The loader is named here, because qemu's own -L would also show the tests another root directory.
ARM_LIBC := /usr/aarch64-linux-gnu/lib
UNDER_QEMU_USER = $(call on_arm,timeout -k 5 15m qemu-aarch64 $(ARM_LIBC)/ld-linux-aarch64.so.1 --library-path $(ARM_LIBC))

# `make arm-vm` runs these unit tests instead. qemu-user has no seccomp filter and no SO_PEEK_OFF,
# keeps real-time signals for itself, and starts the host's programs, which load no Arm library.
NEED_AN_ARM_MACHINE := the_filter_lets_it_read each_directory_is_sent_once only_a_signal_that_is_left \
    disabled_links_leave_a_library

arm-unit:
	@command -v qemu-aarch64 >/dev/null || tests/install-tools qemu-user
	$(UNDER_QEMU_USER) --workspace --tests --no-fail-fast -- $(call skip,$(NEED_AN_ARM_MACHINE)) $(ONLY)

# Without those two variables, tests/cluster is not compiled a second time.
IN_ARM_VM = $(call on_arm,env -u RUSTC -u CARGO_PROFILE_DEV_DEBUG $(abspath tests/cluster) --vm --arm --gpus=a100 --root --carry --)
ARM_E2E := arm:: vm::beside_a_job_with_a_broker each_level_gives_its_samples \
    the_job_is_the_same_job the_guard_loads same::the_environment_is_cleared same::descriptors_are_closed_one_by_one \
    same::a_plugin_brings_its_own_libgcc same::a_program_has_address_sanitizer same::a_user_namespace_is_entered

arm-vm:
	@$(IN_ARM_VM) --workspace --features slurm-nsys-tests/in-cluster --test e2e -- --test-threads=1 $(or $(ONLY),$(ARM_E2E))
	@$(if $(ONLY),,$(IN_ARM_VM) -p slurm-nsys-helper -p slurm-nsys-runner --bin helper --lib -- $(NEED_AN_ARM_MACHINE))

soak:
	$(call in_one_cluster,--gpus=a100,--test-threads=1 --nocapture --ignored soak::full)

bench:
	$(call in_one_cluster,--gpus=a100,--test-threads=1 --nocapture --skip=recipes:: $(or $(ONLY),benchmark::))

bench-recipes:
	$(call in_one_cluster,--torch,--nocapture benchmark::recipes::)

accuracy:
	$(call in_one_cluster,--torch,--nocapture accuracy::)

fidelity:
	$(call in_one_cluster,--torch,--nocapture benchmark_of_fidelity)

KIT := $(DIST)/slurm-nsys-gpu-kit.run

# Needs patchelf.
gpu-kit:
	tests/kit/build '$(KIT)'

gpu-judge: gpu-kit
	@tests/kit/judge '$(KIT)' '$(RESULTS)'

gpu-rehearsal:
	tests/kit/build target/gpu-kit/kit.run
	$(call in_one_cluster,--nsys=2025.3 --cuda --packages=$(abspath target/gpu-kit),--test-threads=1 $(or $(ONLY),kit::))

# The kit on this machine, judged by this machine's nsys.
test-gpu:
	@if ! nvidia-smi -L 2>/dev/null | grep -q ^GPU; then echo 'test-gpu: skipped, as this machine has no NVIDIA GPU'; exit; fi; \
	results=target/gpu-kit-$$(date +%s).tar.gz; $(MAKE) gpu-kit \
	    && $$([ $$(id -u) = 0 ] || echo sudo) env PATH="$$PATH" LD_LIBRARY_PATH="$$LD_LIBRARY_PATH" '$(KIT)' $$results \
	    && '$(KIT)' judge $$results

# Needs cargo-fuzz.
fuzz:
	cd libs/protocol && $(CARGO) fuzz run --sanitizer=none perf_request -- -max_total_time=60 -max_len=200 -len_control=0

# This fetches what `make smoke` needs, without waiting for a build of the product.
downloads:
	tests/cluster --download-only --slurm=22.05 --nsys=2022.4
	tests/cluster --download-only --slurm=26.05 --nsys=2026.1
	tests/cluster --download-only --nsys=2024.3 --cuda
	tests/cluster --download-only --nsys=2025.1 --torch

OLDEST := SLURM=22.05 NSYS=2022.4
NEWEST := SLURM=26.05 NSYS=2026.1
KERNEL_SAMPLES := every_rank_gets_kernel_samples
NSYS_SMOKE := smoke:: summary::oracle:: selftest::what_can_be_tried convert::each_window

smoke:
	@tests/parallel commands --jobs=1 \
	    'make e2e $(OLDEST) ONLY="smoke:: summary::oracle::"' \
	    'make e2e $(NEWEST) ONLY="smoke:: summary::oracle:: conda:: the_rank_that_hangs"' \
	    'make e2e NSYS=2024.3 ONLY="$(NSYS_SMOKE)"' \
	    'make e2e NSYS=2025.1 ONLY="$(NSYS_SMOKE)"' \
	    'make cuda NSYS=2026.1 ONLY=cuda::julia::' \
	    'make privileged SLURM=22.05 ONLY=privileged::rules::' \
	    'make privileged NSYS=2022.4 ONLY=$(KERNEL_SAMPLES)' \
	    'make privileged $(NEWEST) ONLY="privileged::rules:: $(KERNEL_SAMPLES)"'

# These lists name what another release cannot affect, so a new module runs on every release.
SAME_ON_ANY_NSYS := bad_input:: killed:: cost:: launch:: site::
SAME_ON_ANY_SLURM := privileged::files:: privileged::gpus:: privileged::inheritance:: broker::client:: vm::doctor
PRIVILEGED_BY_SLURM := privileged:: broker:: soak::short $(call skip,$(SAME_ON_ANY_SLURM))

# The longest commands come first. Each other Slurm shares its e2e run with another nsys.
test-all:
	@tests/parallel commands --jobs=3 \
	    'make vm' \
	    'make test' \
	    'make arm arm-vm' \
	    'make vm SLURM=26.05 ONLY="vm:: $(call skip,$(SAME_ON_ANY_SLURM) vm::demo::)"' \
	    'make packages ONLY="--include-ignored contents:: sources:: packaged::"' \
	    'make e2e $(OLDEST)' \
	    'make privileged SLURM=22.05 ONLY="$(PRIVILEGED_BY_SLURM)"' \
	    'make e2e $(NEWEST)' \
	    'make privileged SLURM=26.05 ONLY="$(PRIVILEGED_BY_SLURM)"' \
	    'make e2e NSYS=2024.3 ONLY="$(call skip,$(SAME_ON_ANY_NSYS))"' \
	    'make e2e NSYS=2025.1 ONLY="$(call skip,$(SAME_ON_ANY_NSYS))"' \
	    'make e2e ONLY=--ignored' \
	    'make privileged NSYS=2026.1 ONLY="broker_life:: broker::"' \
	    'make privileged NSYS=2022.4 ONLY=$(KERNEL_SAMPLES)' \
	    'make torch' \
	    'make torch NSYS=2025.1 ONLY=on_any_nsys' \
	    'make torch NSYS=2023.4 ONLY=on_any_nsys' \
	    'make gpu-rehearsal' \
	    'make cuda' \
	    'make cuda NSYS=2024.3' \
	    'make cuda NSYS=2025.1' \
	    'make cuda NSYS=2026.1' \
	    'make perfetto' \
	    'make test-gpu'
