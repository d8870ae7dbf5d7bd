FUZZ_SECONDS ?= 300
# Which parsers; all by default.
FUZZ ?=

$(BUILD)/tests/fuzz/parsers: $(BUILD)/tests/fuzz/parsers.o $(filter-out $(BUILD)/src/mount/%,$(CORE)) \
		$(BUILD)/src/mount/wire.o
	@$(LINK) -fsanitize=fuzzer

.PHONY: fuzz
fuzz: all
	@packaging/install-packages fuzz
	@$(MAKE) --no-print-directory $(JOBS) CC=clang BUILD=$(BUILD)/fuzz SANITIZE=fuzzer-no-link,address,undefined \
		CFLAGS='-O1 -g -w' $(BUILD)/fuzz/tests/fuzz/parsers
	tests/fuzz/run $(BUILD) $(FUZZ_SECONDS) $(FUZZ)
