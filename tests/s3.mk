# Reads from a real S3 server. SeaweedFS is not in Debian: put its `weed` on PATH, or name it with WEED.
WEED ?= $(shell command -v weed)

.PHONY: test-s3
test-s3: all
	@test -x "$(WEED)" || { echo "This needs SeaweedFS: micromamba create -p DIR -c conda-forge seaweedfs, then make test-s3 WEED=DIR/bin/weed" >&2; exit 1; }
	@ln -sf "$(abspath $(WEED))" $(BUILD)/weed
	@tests/run $(PYTHON) $(BUILD) real_s3.py
