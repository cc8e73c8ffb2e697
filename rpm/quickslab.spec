# Build it from the tarball: rpmbuild -tb quickslab-VERSION.tar.gz

# The release of memcached whose protocol this follows, as in base/settings.h.
%global protocol_level 1.6.45

Name:           quickslab
Version:        0.2.0
Release:        1%{?dist}
Summary:        Cache in memory that takes the place of memcached
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc make systemd-rpm-macros libaio-devel
BuildRequires:  pkgconfig(libevent) pkgconfig(libxxhash) pkgconfig(openssl) pkgconfig(libsasl2)
BuildRequires:  pkgconfig(libsystemd) pkgconfig(libzstd) pkgconfig(libseccomp)
BuildRequires:  pkgconfig(libmemcached) pkgconfig(ncursesw) pkgconfig(zlib)
Requires(pre):  shadow-utils
Provides:       memcached = %{protocol_level}
Conflicts:      memcached

%description
quickslab speaks memcached's protocols, takes its options and reads its
/etc/sysconfig/memcached. It can keep the cache through a restart, and serves
metrics for Prometheus. The package includes mcctl, a tool for pools of servers.

%prep
%setup -q

%build
%configure --docdir=%{_docdir}/%{name} --enable-tls --enable-sasl --enable-systemd \
    --enable-compression --enable-flash --enable-seccomp --enable-mcctl
%make_build

%install
%make_install systemdunitdir=%{_unitdir}
# Here the options are in /etc/sysconfig/memcached, and the user is called memcached.
rm %{buildroot}%{_sysconfdir}/memcached.conf %{buildroot}%{_datadir}/%{name}/memcached.conf.default
rm -r %{buildroot}%{_prefix}/lib/sysusers.d
install -D -m 644 rpm/memcached.sysconfig %{buildroot}%{_sysconfdir}/sysconfig/memcached
install -D -m 644 rpm/sysconfig.conf %{buildroot}%{_unitdir}/memcached.service.d/sysconfig.conf

%pre
getent group memcached >/dev/null || groupadd --system memcached
getent passwd memcached >/dev/null || useradd --system --gid memcached \
    --home-dir /run/memcached --shell /sbin/nologin --comment "Memcached daemon" memcached

%post
%systemd_post memcached.service

%preun
%systemd_preun memcached.socket memcached.service

%postun
%systemd_postun_with_restart memcached.service

%files
%license LICENSE
%doc %{_docdir}/%{name}
%config(noreplace) %{_sysconfdir}/sysconfig/memcached
%{_bindir}/memcached
%{_bindir}/mcctl
%{_libexecdir}/%{name}
%{_datadir}/%{name}
%{_datadir}/bash-completion/completions/mcctl
%{_mandir}/man1/memcached.1*
%{_mandir}/man1/mcctl.1*
%{_unitdir}/memcached.service
%{_unitdir}/memcached.service.d
%{_unitdir}/memcached.socket
