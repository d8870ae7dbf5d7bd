SOAK_SECONDS ?= 600
SOAK_SEED ?= 0

.PHONY: soak test-real-opens

soak: all
	@packaging/install-packages test
	@tests/run $(PYTHON) $(BUILD) soak.py --capture=no --soak-seconds=$(SOAK_SECONDS) --soak-seed=$(SOAK_SEED)

test-real-opens:
	@$(MAKE) --no-print-directory test PYTEST_FLAGS='--real-opens $(PYTEST_FLAGS)'
