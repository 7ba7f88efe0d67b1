# Needs Rust, a C compiler and Python 3.10+. Python packages go into .venv.

# The system's Python comes first, because the tests also run it as another user.
PYTHON ?= $(shell for python in /usr/bin/python3 python3; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null \
	&& echo $$python && break; done)

TASK := resources/tasks/co2-forecast
# The build that the demo uses: release or debug.
DEMO_BUILD ?= release
DEMO := PARLATORY_STORE=target/demo target/$(DEMO_BUILD)/parlatory
RUNTIME := $(wildcard $(patsubst %,candidate-runtime/%/*.py,host evaluator candidate shared))
JAILED := --python .venv/bin/python
# More than there are cores, because many tests spend their time waiting.
TEST_WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 2 * cores : 8)))
# BLAS threads in the tests' own processes would only take cores from the other workers.
PYTEST := OPENBLAS_NUM_THREADS=1 .venv/bin/pytest --numprocesses $(TEST_WORKERS) --dist loadgroup

.PHONY: demo test test-slow test-wheel lint bench test-large test-gpu test-full test-slurm test-vm
.PHONY: soak fuzz debug release dist

demo: $(DEMO_BUILD) .venv/numpy.installed
	@chmod -Rf u+w target/demo; rm -rf target/demo
	@printf '%s\n' '' \
		'1. Four programs forecast two years of atmospheric CO2, five times each (1 is perfect).' \
		'   program_0 draws a straight line, seasonal adds the seasons, crashes aborts once,' \
		'   and snoops searches its jail for the answers.' ''
	@cd $(TASK) && PARLATORY_STORE="$(CURDIR)/target/demo" "$(CURDIR)/target/$(DEMO_BUILD)/parlatory" \
		run . --jobs 1 program_0 programs/seasonal programs/crashes programs/snoops
	@printf '%s\n' '' '2. Every run is recorded. This is the last one, with the start of its transcript.' ''
	@$(DEMO) audit show last
	@printf '%s\n' '' '3. The best is frozen, and gets one attempt at three gases that search never saw.' ''
	@$(DEMO) freeze $(TASK) > /dev/null && $(DEMO) final $(TASK)
	@printf '%s\n' '' '4. A Gaussian-process kernel, written as an untrusted program, is scored on the same record.' ''
	@$(DEMO) kernel score resources/kernels/trend_and_season.py --benchmark greenhouse $(JAILED)
	@printf '%s\n' '' '5. Three samples solve their problems, and three return an object that equals everything.' ''
	@.venv/bin/python resources/grade/plain_grader.py
	@$(DEMO) grade resources/grade/problems.jsonl resources/grade/samples.jsonl $(JAILED)

test: test-wheel
	cargo test --workspace --all-targets --locked
	$(PYTEST) -m 'not (slow or repeat or large)'

test-slow: test-wheel
	$(PYTEST) -m '(slow or repeat) and not large'

test-wheel: debug .venv/tools.installed
	rm -rf target/wheels
	CARGO="$(CURDIR)/tests/support/cargo-for-maturin" \
		.venv/bin/maturin build --profile dev --compression-method stored

# The second clippy checks the build without `search`. Its flags let it reuse the first one's work.
lint: .venv/tools.installed
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --exclude parlatory-search --no-default-features --bins --examples \
		--locked -- -D warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy --strict $(RUNTIME) resources/kernels/*.py $(TASK)/*.py \
		resources/benchmarks/*/*.py resources/benchmarks/examples/*/*.py supervisor/python/parlatory
	for source in resources/tasks/*/program_0/src $(TASK)/programs/*/src \
		resources/tasks/template/evaluate.py 'resources/tasks/digits/*.py' \
		resources/grade resources/wrap tests/bench; do \
		MYPYPATH=candidate-runtime/shared:candidate-runtime/evaluator .venv/bin/mypy --strict $$source || exit; done

# ROWS may name some of the rows. See docs/performance.md.
bench: release target/released/parlatory .venv/bench.installed .venv/peers.installed
	cargo build --release --locked -p parlatory-evaluator --example fit
	.venv/bin/python tests/bench/bench.py $(ROWS)

# Some rows have the last release for their baseline.
RELEASED := 10e5edf
target/released/parlatory:
	mkdir -p $(@D)/source
	git archive $(RELEASED) | tar -x -C $(@D)/source
	cd $(@D)/source && cargo build --release --locked --target-dir ../build
	cp $(@D)/build/release/parlatory $@

test-large: debug .venv/tools.installed
	$(PYTEST) -m large

# GPU_PYTHON needs torch and pytest.
GPU_PYTHON ?= python3
test-gpu: debug
	$(GPU_PYTHON) -m pytest tests/runner/real_gpu.py

test-full: dist
	tests/full/run

test-slurm: debug .venv/tools.installed
	tests/slurm/run

test-vm: release .venv/tools.installed
	tests/vm/run

SOAK_EPISODES ?= 100000
soak: release .venv/tools.installed
	SOAK_EPISODES=$(SOAK_EPISODES) PARLATORY_BINARY=target/release/parlatory \
		$(PYTEST) -rfEP tests/soak.py

fuzz:
	tests/fuzz/run

# With the tests' targets, so that `cargo test` finds everything compiled with the same features.
debug:
	cargo build --workspace --all-targets --locked

release:
	cargo build --release --locked

# A static binary needs none of the host's libraries, so its wheel can have the oldest tag that Rust
# allows. Naming the target keeps the flag away from build scripts and macros.
dist: TARGET = $(shell rustc --print host-tuple)
dist: .venv/tools.installed
	rm -rf target/dist
	RUSTFLAGS='-C target-feature=+crt-static' .venv/bin/maturin build --release --target $(TARGET) \
		--compatibility manylinux2014 --auditwheel check --out target/dist
	cp target/$(TARGET)/release/parlatory target/dist

.venv/numpy.installed:
	$(if $(PYTHON),,$(error no Python 3.10+ with venv was found; on Debian, install python3-venv))
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check numpy
	@touch $@

.venv/bench.installed: .venv/numpy.installed
	.venv/bin/pip install --quiet --disable-pip-version-check scikit-learn scipy statsmodels
	@touch $@

.venv/peers.installed: .venv/numpy.installed tests/peers.txt
	.venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade \
		--target .venv/peers -r tests/peers.txt
	@touch $@

.venv/tools.installed: .venv/peers.installed tests/requirements.txt
	.venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
	@touch $@
