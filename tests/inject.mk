$(BUILD)/tests/inject/failing_disk.so: tests/inject/failing_disk.c | all
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(LANGUAGE) $(WARNINGS) -O1 -shared -fPIC -o $@ $<

test: $(BUILD)/tests/inject/failing_disk.so
