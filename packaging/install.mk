# Installing, and the Debian package.

ROOT = $(DESTDIR)$(PREFIX)
# mount(8) looks for its helpers in /sbin, whatever the prefix.
MOUNT_HELPER_DIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/sbin,$(PREFIX)/sbin)
UNIT_DIR ?= $(PREFIX)/lib/systemd/system
INSTALLED = bin/bundlefs bin/bundlefs-on-change bin/bundlefs-entrypoint share/bash-completion/completions/bundlefs \
	share/zsh/$(ZSH_DIR)/_bundlefs share/man/man?/bundlefs* share/man/man8/mount.bundlefs.8
ZSH_DIR ?= site-functions

.PHONY: install uninstall docs deb

docs: all
	packaging/describe-commands $(BUILD)/bundlefs > docs/commands.md

install: all
	@packaging/install-packages manual
	packaging/make-manual $(BUILD)/man
	install -D -m 755 -t $(ROOT)/bin $(BUILD)/bundlefs mount-helpers/bundlefs-on-change mount-helpers/bundlefs-entrypoint
	install -D -m 755 -t $(DESTDIR)$(MOUNT_HELPER_DIR) mount-helpers/mount.bundlefs
	install -D -m 644 -t $(DESTDIR)$(UNIT_DIR) mount-helpers/bundlefs@.service
	sed -i 's|=/usr/bin/|=$(PREFIX)/bin/|' $(DESTDIR)$(UNIT_DIR)/bundlefs@.service \
		$(DESTDIR)$(MOUNT_HELPER_DIR)/mount.bundlefs
	install -D -m 644 packaging/completions/bundlefs.bash $(ROOT)/share/bash-completion/completions/bundlefs
	install -D -m 644 -t $(ROOT)/share/zsh/$(ZSH_DIR) packaging/completions/_bundlefs
	for section in 1 5 7 8; do install -D -m 644 -t $(ROOT)/share/man/man$$section $(BUILD)/man/*.$$section; done

uninstall:
	cd $(ROOT) && rm -f $(INSTALLED)
	rm -f $(DESTDIR)$(MOUNT_HELPER_DIR)/mount.bundlefs $(DESTDIR)$(UNIT_DIR)/bundlefs@.service

deb:
	@packaging/install-packages build manual deb
	rm -rf $(BUILD)/deb && mkdir -p $(BUILD)/deb/source
	cp -r Makefile README.md CHANGELOG.md docs mount-helpers packaging packaging/debian src $(BUILD)/deb/source
	cd $(BUILD)/deb/source && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign
	lintian --fail-on error,warning $(BUILD)/deb/*.changes
