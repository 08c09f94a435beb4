# The test targets of the Makefile. docs/testing.md describes them.

.PHONY: demo
.PHONY: test test-all test-gpu unit page e2e privileged cuda vm vm-smoke packages test-debs soak bench fuzz smoke
.PHONY: gpu-kit gpu-judge gpu-rehearsal

demo:
	@tests/demo/run

SLURM ?= 24.11
NSYS ?= 2023.4
ONLY ?=
BROKER_SMOKE := every_rank_gets_kernel_samples
NSYS_SMOKE := smoke:: summary::oracle:: selftest::what_can_be_tried convert::each_window

test: unit page e2e privileged

unit:
	$(CARGO) test --locked --workspace

# Needs Chromium.
page:
	$(CARGO) test --locked --workspace --features slurm-nsys-cli/browser --test page

# Cargo builds the tests, and tests/cluster runs them all in one cluster.
# $(call in_cluster,FLAGS OF THE CLUSTER,ARGUMENTS OF THE TESTS)
in_cluster = $(CARGO) test --locked -p slurm-nsys-tests --features in-cluster --test e2e \
    --config 'target."cfg(all())".runner = "tests/cluster --slurm=$(SLURM) --nsys=$(NSYS) $(1) --root --carry --"' -- $(2)

e2e:
	$(call in_cluster,,--test-threads=4 --skip privileged:: --skip broker:: --skip vm:: --skip packaged:: --skip soak:: --skip cuda:: --skip kit:: --skip benchmark $(if $(filter 2026.1,$(NSYS)),,--skip conda::) $(ONLY))

privileged:
	$(call in_cluster,--gpus=a100,--test-threads=1 --skip benchmark $(or $(ONLY),privileged:: broker:: soak::short))

# Needs micromamba.
cuda:
	$(call in_cluster,--cuda,--test-threads=2 $(or $(ONLY),cuda::))

# Two revisions, so that the tests can upgrade.
PACKAGES := target/packages-$(SLURM)
test_packages = rm -rf $(PACKAGES)/$(1) && for revision in 1 2; do \
    log=$$(SLURM_VERSION=$(SLURM) REVISION=$$revision packaging/build $(1) $(PACKAGES)/$(1)/$$revision 2>&1) \
    || { echo "$$log"; exit 1; }; done

test-debs:
	$(call test_packages,deb)

packages: test-debs
	$(call test_packages,rpm)
	PACKAGES='$(abspath $(PACKAGES))' SLURM_VERSION=$(SLURM) \
	    $(CARGO) test --locked -p slurm-nsys-tests --features in-cluster --test packages -- $(ONLY)
	$(call in_cluster,--gpus=a100 --packages=$(abspath $(PACKAGES)),--test-threads=1 $(or $(ONLY),packaged::))

vm: test-debs
	$(call in_cluster,--gpus=a100 --vm --packages=$(abspath $(PACKAGES)),--test-threads=1 $(or $(ONLY),vm:: broker::))

vm-smoke: ONLY = vm::deb:: vm::beside_a_job_with_a_broker vm::the_timer_undoes
vm-smoke: vm

soak:
	$(call in_cluster,--gpus=a100,--test-threads=1 --nocapture --ignored soak::full)

bench:
	$(call in_cluster,--gpus=a100,--test-threads=1 --nocapture $(or $(ONLY),benchmark::))

KIT := $(DIST)/slurm-nsys-gpu-kit.run

# Needs patchelf.
gpu-kit:
	tests/kit/build '$(KIT)'

gpu-judge: gpu-kit
	@tests/kit/judge '$(KIT)' '$(RESULTS)'

gpu-rehearsal:
	tests/kit/build target/gpu-kit/kit.run
	$(call in_cluster,--nsys=2025.3 --cuda --packages=$(abspath target/gpu-kit),--test-threads=1 $(or $(ONLY),kit::))

# The kit on this machine, judged by this machine's nsys.
test-gpu:
	@if ! nvidia-smi -L 2>/dev/null | grep -q ^GPU; then echo 'test-gpu: skipped, as this machine has no NVIDIA GPU'; exit; fi; \
	results=target/gpu-kit-$$(date +%s).tar.gz; $(MAKE) gpu-kit \
	    && $$([ $$(id -u) = 0 ] || echo sudo) env PATH="$$PATH" LD_LIBRARY_PATH="$$LD_LIBRARY_PATH" '$(KIT)' $$results \
	    && '$(KIT)' judge $$results

# Needs cargo-fuzz.
fuzz:
	cd libs/protocol && $(CARGO) fuzz run --sanitizer=none perf_request -- -max_total_time=60 -max_len=200 -len_control=0

smoke:
	$(MAKE) e2e SLURM=22.05 NSYS=2022.4 ONLY='smoke:: summary::oracle::'
	$(MAKE) e2e SLURM=26.05 ONLY=smoke::
	$(MAKE) e2e NSYS=2026.1 ONLY='smoke:: conda:: summary::oracle::'
	$(MAKE) e2e NSYS=2024.3 ONLY='$(NSYS_SMOKE)'
	$(MAKE) e2e NSYS=2025.1 ONLY='$(NSYS_SMOKE)'
	$(MAKE) cuda NSYS=2024.3 ONLY=cuda::julia::
	$(MAKE) cuda NSYS=2025.1 ONLY=cuda::julia::
	$(MAKE) cuda NSYS=2026.1 ONLY=cuda::julia::
	$(MAKE) privileged SLURM=22.05 ONLY=privileged::rules::
	$(MAKE) privileged SLURM=26.05 ONLY=privileged::rules::
	$(MAKE) privileged NSYS=2022.4 ONLY=$(BROKER_SMOKE)
	$(MAKE) privileged NSYS=2026.1 ONLY=$(BROKER_SMOKE)

test-all: test cuda gpu-rehearsal vm test-gpu
	$(MAKE) packages ONLY='--include-ignored contents:: sources:: packaged::'
	$(MAKE) e2e ONLY='--ignored window::'
	$(MAKE) e2e privileged SLURM=22.05
	$(MAKE) e2e privileged SLURM=26.05
	$(MAKE) e2e NSYS=2022.4
	$(MAKE) e2e cuda NSYS=2024.3
	$(MAKE) e2e cuda NSYS=2025.1
	$(MAKE) e2e cuda NSYS=2026.1
	$(MAKE) privileged NSYS=2022.4 ONLY=$(BROKER_SMOKE)
	$(MAKE) privileged NSYS=2026.1 ONLY='broker_life:: broker::'
	$(MAKE) vm SLURM=26.05
