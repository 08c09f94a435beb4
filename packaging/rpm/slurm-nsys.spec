# packaging/build defines upstream, revision and the slurm_ macros above this line, and ends the changelog.
# In a cross build, it also defines cross as an argument for make.

# Cargo's release profile leaves no debug information to package.
%global debug_package %{nil}
%global _build_id_links none
# The libraries are loaded by path, and are for no other package.
%global __provides_exclude_from \\.so$
# Not the lib64 folder: one plugstack.conf then serves every node, however it was installed.
%global private_lib %{_prefix}/lib
%global units %{private_lib}/systemd/system

Name:           slurm-nsys
Version:        %{upstream}+slurm%{slurm_release}
Release:        %{revision}%{?dist}
Summary:        Profile Slurm jobs with NVIDIA Nsight Systems
# Our own code is the first term. THIRD-PARTY says which code has the others.
License:        (MIT OR Apache-2.0) AND MIT AND Apache-2.0 AND ISC AND Zlib AND Unicode-3.0 AND blessing AND LGPL-2.1-or-later AND GPL-3.0-or-later WITH GCC-exception-3.1
Group:          Development/Tools
Source0:        slurm-nsys-%{upstream}.tar.gz
Source1:        check-plugstack
Source2:        undo-leases
# Rust is not listed, so that cargo can come from rustup.
BuildRequires:  gcc
BuildRequires:  glibc-static
BuildRequires:  make
# Slurm loads a plugin only if it was built for the same release.
Requires:       (%{slurm_package} >= %{slurm_release} with %{slurm_package} < %{slurm_after})
Requires(preun): grep

%description
A Slurm plugin that adds --nsys to srun, sbatch and salloc, and the command
slurm-nsys, which checks a node and summarizes reports. The profile runs as
the job's user. Nsight Systems is not included.

This package is for login and compute nodes, and holds nothing setuid. To
enable the plugin, make this the first line of Slurm's plugstack.conf:

    include %{_datadir}/slurm-nsys/*.conf

%package helper
Summary:        Setuid helper that prepares a node for profiling with slurm-nsys
License:        (MIT OR Apache-2.0) AND MIT AND Apache-2.0 AND ISC AND Unicode-3.0
Group:          Development/Tools
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires(preun): coreutils
OrderWithRequires(post): systemd

%description helper
Where the operators' policy grants it, the helper starts nvidia-persistenced,
pauses DCGM and opens perf while a job profiles, and undoes that afterwards.
The policy as shipped grants nothing.

This package is for compute nodes.

%prep
%setup -q -n slurm-nsys-%{upstream}
%{?cargo_target:ln -s '%{cargo_target}' target}

%build
# Nothing holds a date, and a new one would have SQLite compiled anew.
env -u SOURCE_DATE_EPOCH make all %{?cross} SLURM_VERSION=%{slurm_release}
packaging/notices >THIRD-PARTY

%install
env -u SOURCE_DATE_EPOCH make install %{?cross} DESTDIR=%{buildroot} PREFIX=%{_prefix} LIBDIR=%{private_lib} UNITDIR=%{units}
find %{buildroot}%{_bindir} %{buildroot}%{_prefix}/libexec %{buildroot}%{private_lib}/slurm-nsys -type f -exec %{__strip} {} +
gzip -9n %{buildroot}%{_mandir}/man*/*
# rpm finds the dependencies of executable files only.
find %{buildroot} -name '*.so' -exec chmod 755 {} +

%preun
if [ "$1" = 0 ]; then
%include %{SOURCE1}
# rpm removes the helper first, and goes on to this package even if that has failed.
    if [ -e %{_prefix}/libexec/slurm-nsys/helper ]; then
        echo "slurm-nsys stays, as %{_prefix}/libexec/slurm-nsys/helper is still there. Remove slurm-nsys-helper first." >&2
        exit 1
    fi
fi

# Not by preset, which would leave the timer off: it is what undoes the leases of a helper that was killed.
%post helper
if [ "$1" = 1 ]; then
    systemctl --quiet enable slurm-nsys-reap.timer || :
fi
if [ -d /run/systemd/system ]; then
    systemd-tmpfiles --create slurm-nsys.conf || :
    systemctl daemon-reload || :
    [ "$1" != 1 ] || systemctl start slurm-nsys-reap.timer || :
fi

%preun helper
if [ "$1" = 0 ]; then
%include %{SOURCE2}
    [ ! -d /run/systemd/system ] || systemctl stop slurm-nsys-reap.timer || :
    systemctl --quiet disable slurm-nsys-reap.timer slurm-nsys-counters.service || :
fi

%postun helper
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%license LICENSE-APACHE LICENSE-MIT THIRD-PARTY
%doc README.md SECURITY.md docs
%dir %{_sysconfdir}/slurm-nsys
%config(noreplace) %{_sysconfdir}/slurm-nsys/policy.toml
%{_bindir}/slurm-nsys
%{private_lib}/slurm-nsys/
%{_prefix}/libexec/slurm-nsys/
%exclude %{_prefix}/libexec/slurm-nsys/helper
%{_datadir}/slurm-nsys/
%{_datadir}/bash-completion/
%{_datadir}/zsh/
%{_mandir}/man[157]/*

%files helper
%license LICENSE-APACHE LICENSE-MIT THIRD-PARTY
%attr(4755,root,root) %{_prefix}/libexec/slurm-nsys/helper
%{units}/slurm-nsys-counters.service
%{units}/slurm-nsys-reap.*
%{private_lib}/tmpfiles.d/slurm-nsys.conf
%ghost %dir %attr(0755,root,root) /run/slurm-nsys
%{_mandir}/man8/*

%changelog
