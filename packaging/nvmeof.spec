# For build-rpm, which stages the files and the scripts in %%{work}.

# The programs are built and stripped already.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: nvmeof
Version: @VERSION@
Release: 1
Summary: NVMe over Fabrics target and host tools, for TCP and RDMA
License: MIT OR Apache-2.0
Packager: @MAINTAINER@
Requires(post,postun): coreutils
Recommends: libibverbs, librdmacm, rdma-core
Suggests: librbd1, nvme-cli

%description
reference-server serves files and block devices to NVMe hosts, and can take
over from the kernel's target. nvmeof discovers, identifies, measures and
diagnoses any target.

%install
cp -a "%{work}/root/." "%{buildroot}"

# These run the scripts of the .deb. Their argument is how many versions are installed afterwards.
%post
set -- configure
%include %{work}/postinst

%preun
[ "$1" = 0 ] || exit 0
set -- remove
%include %{work}/prerm

%postun
[ "$1" = 0 ] || exit 0
set -- purge
%include %{work}/postrm

%files
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/nvmeof
%doc /usr/share/man/man1/*
%doc /usr/share/doc/nvmeof
%license /usr/share/licenses/nvmeof
