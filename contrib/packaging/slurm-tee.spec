# contrib/packaging/build defines tee_version and slurm_release, and supplies the sources.

# The python3 and gcc of RHEL 9 are too old.
%if 0%{?rhel} == 9
%global tee_python python3.12
%global tee_gcc gcc-toolset-14-gcc
%global __cc /opt/rh/gcc-toolset-14/root/usr/bin/gcc
%else
%global tee_python python3
%global tee_gcc gcc
%endif

# The same folders as on Debian, so that one manual and one plugstack.conf serve both.
%global teelib /usr/lib/slurm-tee
%global teeexec /usr/libexec/slurm-tee
%global units /usr/lib/systemd/system
%global debug_package %{nil}

Name:           slurm-tee
Version:        %{tee_version}
Release:        1.slurm%{slurm_release}%{?dist}
Summary:        Confidential computing for Slurm: command, submit filter and manual
License:        MIT
ExclusiveArch:  x86_64
Source0:        slurm-tee-%{version}.tar
Source1:        guest-kernel.deb

BuildRequires:  autoconf automake libtool make
BuildRequires:  %{tee_gcc} >= 14
%if 0%{?rhel} == 9
BuildRequires:  gcc-toolset-14-annobin-plugin-gcc
%endif
BuildRequires:  dpkg glibc-static /usr/bin/go-md2man
BuildRequires:  pkgconfig(glib-2.0) pkgconfig(json-glib-1.0) pkgconfig(libvirt) >= 9.0
BuildRequires:  pkgconfig(libxml-2.0) pkgconfig(munge) pkgconfig(numa)
BuildRequires:  slurm-devel systemd-rpm-macros %{tee_python}
Requires:       patch %{tee_python}

%description
slurm-tee runs unmodified Slurm jobs in AMD SEV guests or Intel SGX containers.
Installing it switches nothing on. Every machine of the cluster needs this package.

%package plugin
Summary:        Confidential computing for Slurm: SPANK plugin
Requires:       slurm-tee = %{version}-%{release}
Requires:       slurm >= %{slurm_release}
Requires:       slurm < %{slurm_release}.999

%description plugin
Adds the options of sbatch, srun and salloc. Every machine that submits or runs
jobs needs this package.

%package node
Summary:        Confidential computing for Slurm: programs of a compute node
Requires:       slurm-tee-plugin = %{version}-%{release}
Requires(post): systemd

%description node
The prolog, supervisor, collector and epilog that the plugin runs. Every machine
that runs slurmd needs this package.

%package guest
Summary:        Confidential computing for Slurm: guest image
License:        MIT AND GPL-2.0-only AND LGPL-2.1-or-later
Requires:       slurm-tee-node = %{version}-%{release}
Requires:       e2fsprogs edk2-ovmf libvirt-daemon-driver-qemu >= 9.0 qemu-kvm-core

%description guest
The kernel and initramfs that an SEV job boots. The nodes of SEV partitions need
this package.

%package predictor
Summary:        Confidential computing for Slurm: predictor service
Requires:       slurm-tee = %{version}-%{release}

%description predictor
The unit of the service that learns what protection costs. Its Python libraries
come from pip: see administration.md.

%prep
%setup -q

%build
autoreconf --install
%configure --libdir=/usr/lib --libexecdir=/usr/libexec --runstatedir=/run \
    --docdir=%{_docdir}/%{name} CC=%{__cc} PYTHON=/usr/bin/%{tee_python}
%make_build

%install
%make_install
rm %{buildroot}%{teelib}/*.la
mkdir -p %{buildroot}/etc/slurm-tee
install -m 644 -t %{buildroot}%{_docdir}/%{name} LICENSE $(find . -maxdepth 1 -name '*.md')
strip %{buildroot}%{teeexec}/agent
PYTHONPATH=predictor /usr/bin/%{tee_python} -B -m slurm_tee image build --kernel=%{SOURCE1} \
    --init=%{buildroot}%{teeexec}/agent --output=%{buildroot}%{teelib}/guest

%pre -f before-upgrade
%pre plugin -f before-upgrade
%pre node -f before-upgrade
%pre guest -f before-upgrade
%pre predictor -f before-upgrade

%preun -f contrib/packaging/before-removal
%preun plugin -f contrib/packaging/before-removal
%preun node -f contrib/packaging/before-removal
%{?systemd_preun:%systemd_preun stee-forward.service}

%preun predictor
%{?systemd_preun:%systemd_preun stee-serve.service}

%post node
systemd-sysusers slurm-tee.conf

%postun node
%{?systemd_postun_with_restart:%systemd_postun_with_restart stee-forward.service}

%postun predictor
%{?systemd_postun_with_restart:%systemd_postun_with_restart stee-serve.service}

%files
%dir /etc/slurm-tee
%{_bindir}/*
%{teelib}
%exclude %{teelib}/spank_tee.so
%exclude %{teelib}/guest
%{units}/*
%exclude %{units}/stee-forward.service
%exclude %{units}/stee-serve.service
%{_datadir}/slurm-tee
%{_datadir}/bash-completion/completions/*
%{_mandir}/man?/*
%{_docdir}/%{name}

%files plugin
%{teelib}/spank_tee.so

%files node
%{teeexec}
%{units}/stee-forward.service
/usr/lib/sysusers.d/slurm-tee.conf

%files guest
%{teelib}/guest

%files predictor
%{units}/stee-serve.service
