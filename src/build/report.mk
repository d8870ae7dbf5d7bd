# The assembler includes these, so the compiler's own list of dependencies lacks them.
$(BUILD)/src/build/report.o: src/build/report.html src/build/report.js
