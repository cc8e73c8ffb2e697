# The daemon as a system service, and what is installed and distributed.
memcached_SOURCES += \
	service/footprint.c service/footprint.h service/process.c service/process.h service/systemd.h \
	service/long_task.c service/long_task.h service/memory_limit.c service/memory_limit.h \
	service/reload.c service/reload.h service/sandbox.h
if HAVE_SECCOMP
memcached_SOURCES += service/sandbox.c
endif
if HAVE_SYSTEMD
memcached_SOURCES += service/systemd.c
service_type = notify
else
service_type = exec
endif

# The option table as a man page, and as doc/options.md, which is kept in the repository.
noinst_PROGRAMS += tools/options-doc
tools_options_doc_SOURCES = tools/options_doc.c
tools_options_doc_LDADD = libbase.a
nodist_man_MANS = memcached.1
CLEANFILES += memcached.1

# The man page is written during the build, so its writer must run on the machine that builds.
if CROSS_COMPILING
man_writer = tools/options-doc-native
else
man_writer = tools/options-doc$(EXEEXT)
endif
CLEANFILES += tools/options-doc-native

tools/options-doc-native: $(tools_options_doc_SOURCES) $(libbase_a_SOURCES) config.h
	$(AM_V_CCLD)$(MKDIR_P) tools && $(CC_FOR_BUILD) -I$(srcdir) -D_GNU_SOURCE -include config.h \
		-pthread -o $@ $(filter %.c,$^) -lm

memcached.1: $(man_writer)
	$(AM_V_GEN)$(man_writer) man >$@.tmp && mv $@.tmp $@

.PHONY: options-doc
options-doc: tools/options-doc$(EXEEXT)
	tools/options-doc markdown >$(srcdir)/doc/options.md

systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
dist_systemdunit_DATA = service/memcached.socket
dist_pkglibexec_SCRIPTS = service/make-folders
dist_pkgdata_DATA = service/memcached.conf.default monitoring/alerts.yml monitoring/dashboard.json
manual = $(srcdir)/doc/*.md $(srcdir)/doc/*.svg
installed_config = $(DESTDIR)$(sysconfdir)/memcached.conf
installed_unit = $(DESTDIR)$(systemdunitdir)/memcached.service

# The unit is written now, when its paths are final. A configuration that exists is never replaced.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(systemdunitdir)' '$(DESTDIR)$(sysusersdir)' \
		'$(DESTDIR)$(sysconfdir)' '$(DESTDIR)$(docdir)'
	$(SED) -e 's|[@]bindir@|$(bindir)|' -e 's|[@]sysconfdir@|$(sysconfdir)|' \
		-e 's|[@]pkglibexecdir@|$(pkglibexecdir)|' -e 's|[@]service_type@|$(service_type)|' \
		$(srcdir)/service/memcached.service.in >'$(installed_unit)'
	chmod 644 '$(installed_unit)'
	$(INSTALL_DATA) $(srcdir)/service/quickslab.sysusers '$(DESTDIR)$(sysusersdir)/quickslab.conf'
	$(INSTALL_DATA) $(manual) '$(DESTDIR)$(docdir)'
	test -e '$(installed_config)' || \
		$(INSTALL_DATA) $(srcdir)/service/memcached.conf.default '$(installed_config)'

uninstall-local:
	rm -f '$(installed_unit)' '$(DESTDIR)$(sysusersdir)/quickslab.conf'
	for page in $(manual); do rm -f '$(DESTDIR)$(docdir)'/"$${page##*/}"; done
	if cmp -s $(srcdir)/service/memcached.conf.default '$(installed_config)'; then \
		rm '$(installed_config)'; fi

EXTRA_DIST += service/memcached.service.in service/quickslab.sysusers Containerfile .dockerignore \
	.clang-format .clang-tidy .flake8 .gitignore mypy.ini pytest.ini

# These go into the tarball whole, but for what a build in the source folder leaves in them.
whole_folders = bench container debian doc rpm scripts t
leftovers = -name '.*' -o -name __pycache__ -o -name '*.o' -o -name '*.log' -o -name '*.trs' \
	-o -name '*~' -o -name '*.debhelper' -o -name '*.substvars' -o -name 'debhelper-*' \
	-o -path debian/files -o -path debian/quickslab -o -path debian/build \
	$(patsubst %,-o -path %,$(check_PROGRAMS) $(noinst_PROGRAMS) $(EXTRA_PROGRAMS)) \
	-o -path bench/cache -o -path bench/results.json -o -path 'bench/tls.*'

dist-hook:
	chmod -R u+w '$(distdir)'
	to=$$(cd '$(distdir)' && pwd) && cd $(srcdir) && \
		find *.md $(whole_folders) \( $(leftovers) \) -prune -o -type f -print0 | \
		xargs -0 cp --parents --preserve=mode,timestamps --target-directory="$$to"

installcheck-local:
	/usr/bin/python3 -B $(srcdir)/t/installed.py '$(DESTDIR)$(bindir)/memcached' \
		--config '$(installed_config)'
