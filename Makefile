PREFIX ?= /usr/local
PYTHON ?= /usr/bin/python3
BUILD ?= build
CFLAGS ?= -O2 -g
# A sanitizer list, such as address,undefined. Give such a build a BUILD folder of its own.
SANITIZE ?=
# Which benchmarks `make bench` runs; all by default.
BENCH ?=

LINKED := fuse3 glib-2.0 libzstd libisal libxxhash jansson yaml-0.1
# The others are loaded at their first call: see src/base/library.h.
LIBRARIES := $(LINKED) libarchive libcrypto libcurl
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Wno-missing-field-initializers
# Expanded late, so that missing packages are installed before pkg-config is asked.
INCLUDES = -Isrc $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
LANGUAGE = -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 $(INCLUDES)
INSTRUMENT := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(INSTRUMENT) -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(INSTRUMENT) $(LDFLAGS) -o $@ $^ -pthread $(shell pkg-config --libs $(LINKED)) $(LDLIBS)

SOURCES := $(wildcard src/*/*.c)
CORE := $(patsubst %.c,$(BUILD)/%.o,$(filter-out src/cli/%,$(SOURCES)))
CLI := $(patsubst %.c,$(BUILD)/%.o,$(filter src/cli/%,$(SOURCES)))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
C_FILES := $(wildcard src/*/*.[ch] tests/*/*.[ch])
SCRIPTS = $(shell grep -rlE '^.!/(usr/)?bin/(env )?(ba)?sh' .ci mount-helpers packaging tests)
JOBS := $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: all programs demo test sanitized lint-packages lint format bench clean
.SECONDARY:

all:
	@packaging/install-packages build
	@$(MAKE) --no-print-directory $(JOBS) $(BUILD)/bundlefs

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -c -o $@ $<

$(BUILD)/bundlefs: $(CLI) $(CORE)
	@echo "LD $@"
	@$(LINK)

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(CORE)
	@$(LINK)

programs: $(BUILD)/bundlefs $(UNIT_TESTS)

sanitized:
	@$(MAKE) --no-print-directory $(JOBS) BUILD=$(BUILD)/asan SANITIZE=address,undefined CFLAGS='-O1 -g' programs
	@$(MAKE) --no-print-directory $(JOBS) BUILD=$(BUILD)/tsan SANITIZE=thread CFLAGS='-O1 -g' $(BUILD)/tsan/bundlefs

demo: all
	@docs/example/demo $(BUILD)/bundlefs

test: all
	@packaging/install-packages test manual
	@$(MAKE) --no-print-directory sanitized
	@tests/run $(PYTHON) $(BUILD) $(PYTEST_FLAGS)

# A target of its own, because make expands a whole recipe, with its calls of pkg-config, before it runs the first line.
lint-packages:
	@packaging/install-packages build lint

lint: lint-packages
	@clang-format --dry-run --Werror $(C_FILES)
	@echo "compile with warnings as errors, and clang-tidy"
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(shell nproc) -I{} sh -c \
		'$(CC) $(LANGUAGE) $(WARNINGS) -O2 -Werror -c -o /dev/null {} && clang-tidy --quiet {} -- $(LANGUAGE) 2>/dev/null'
	$(PYTHON) -m flake8 tests
	shellcheck $(SCRIPTS) docs/example/demo packaging/completions/bundlefs.bash
	$(PYTHON) tests/check_includes.py

format:
	@clang-format -i $(C_FILES)

bench: all
	@packaging/install-packages bench
	PATH="$(abspath $(BUILD)):$$PATH" tests/bench/run $(PYTHON) $(BENCH)

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/src/*/*.d $(BUILD)/tests/*/*.d)

-include $(wildcard src/*/*.mk tests/*.mk packaging/*.mk)
