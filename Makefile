# Each target first installs what it needs. `make bench ARGS="softmax --peers xla"` passes flags on.
KINA := build/bin/kina
PYTHON := .venv/bin/python
JOBS ?= $(shell nproc)
# Where scripts/setup.sh puts the toolchain, if it takes conda-forge's.
export PATH := $(CURDIR)/.toolchain/bin:$(PATH)

.PHONY: build demo build-tests test lint format build-sanitized sanitize fuzz bench check-models \
        gpu-kit package check-package clean
.NOTPARALLEL:

build: setup-build
	@[ -f build/build.ninja ] || cmake --preset default
	ninja -C build -j $(JOBS) kina

demo: build
	examples/fashion/demo.sh

# Configures again, because GoogleTest may have been installed since the first build.
build-tests:
	@cmake --preset default --log-level=WARNING >/dev/null
	ninja -C build -j $(JOBS)

define run-tests
$1/bin/kina-unit-tests --gtest_brief=1
$1/bin/lit --succinct --verbose -j $(JOBS) tests
$(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile
endef

test: setup-test build-tests
	$(call run-tests,build)

lint: setup-lint build-tests
	$(PYTHON) scripts/lint.py -j $(JOBS)

format: setup-lint
	$(PYTHON) scripts/lint.py --fix --no-tidy

build-sanitized: setup-test
	@cmake --preset sanitize --log-level=WARNING >/dev/null
	ninja -C build-sanitize -j $(JOBS) all kina-fuzz

# Sanitized, the interpreter needs over a minute for the largest conformance case.
sanitize: export KINA := $(CURDIR)/build-sanitize/bin/kina
sanitize: build-sanitized build-tests
	$(call run-tests,build-sanitize)
	scripts/sanitize-extension.sh -q -n $(JOBS) --dist loadfile
	[ ! -d ../shared/conformance ] || \
	  KINA_CACHE=off .ci/conformance.sh $(KINA) ../shared/conformance --timeout 600

fuzz: build-sanitized
	$(PYTHON) tests/support/fuzz.py -j $(JOBS) $(ARGS)

# Downloads two pretrained models, which is why it is not part of `test`.
check-models: setup-models build
	KINA=$(KINA) $(PYTHON) -m bench.race.check_pretrained

bench: setup-bench build-tests
	KINA=$(KINA) $(PYTHON) -m bench.race $(ARGS)

# For a machine that has a GPU and no Kina: copy build/gpu-kit there, and start its `run`.
gpu-kit: setup-package
	@cmake --preset default --log-level=WARNING >/dev/null
	ninja -C build -j $(JOBS) kina-static kina_python
	$(PYTHON) -m bench.kit.pack build/gpu-kit $(ARGS)

# The wheels go in dist/. Their command is linked from the objects in build/.
package: setup-package build
	ninja -C build -j $(JOBS) kina-static
	scripts/package.sh

check-package: setup-test package
	.ci/package.sh

clean:
	rm -rf build build-sanitize build-wheel-* dist

setup-%:
	@scripts/setup.sh $*
