# Shows GLib's locks to ThreadSanitizer, by wrapping each function that tsan/glib_sync.c defines.
ifeq ($(SANITIZE),thread)
$(BUILD)/bundlefs: $(BUILD)/tests/tsan/glib_sync.o
LDFLAGS += $(addprefix -Xlinker --wrap=,$(shell awk -F', ' '/^WRAP/ {print $$2}' tests/tsan/glib_sync.c))
endif
