FUZZ_SECONDS ?= 300
# Which parsers; all by default.
FUZZ ?=

$(BUILD)/parsers: $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/*.c)) $(filter-out $(BUILD)/src/mount/%,$(CORE)) \
		$(BUILD)/src/mount/wire.o
	@$(LINK) -fsanitize=fuzzer

.PHONY: fuzz
fuzz: all
	@packaging/install-packages test fuzz
	@$(MAKE) --no-print-directory $(JOBS) CC=clang BUILD=$(BUILD)/fuzz SANITIZE=fuzzer-no-link,address,undefined \
		CFLAGS='-O1 -g -w' $(BUILD)/fuzz/parsers
	tests/fuzz/seed $(BUILD)/bundlefs $(BUILD)/fuzz
	tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ)
