import { APT_INSTALL, addSuite, buildOnBase, RUNTIME_PACKAGES } from "./rootfs.ts";

const DEBIAN_PACKAGES = `conntrack socat iptables nftables ethtool ipset
  haproxy keepalived chrony tzdata nfs-common ufw`.split(/\s+/);

/** Each test package holds one file, /usr/share/NAME/version. */
const APT_REPOSITORY = `${addSuite("forky")}
  apt-get install --yes --download-only ${DEBIAN_PACKAGES.join(" ")}
  ${APT_INSTALL} --download-only systemd-timesyncd
  ${APT_INSTALL} --download-only ${RUNTIME_PACKAGES.map((name) => `${name}/forky`).join(" ")}
  ${APT_INSTALL} --download-only docker.io docker-cli
  cp /var/cache/apt/archives/*.deb /out
  cd /out
  for file in *%3a*; do mv "$file" "\${file/\\%3a/.}"; done
  deb() {
    mkdir -p /tmp/$1-$2/{DEBIAN,usr/share/$1}
    echo $2 >/tmp/$1-$2/usr/share/$1/version
    printf '%s\\n' "Package: $1" "Version: $2" "Architecture: all" "Maintainer: kkctl" "Description: test package" \\
      "\${@:3}" >/tmp/$1-$2/DEBIAN/control
    dpkg-deb --build /tmp/$1-$2 /out
  }
  deb lab-hello 1.0
  deb lab-needs-hello 1.0 "Depends: lab-hello"
  deb lab-versioned 1.0
  deb lab-versioned 2.0
  deb lab-left 1.0 "Conflicts: lab-right"
  deb lab-right 1.0 "Conflicts: lab-left"
  ${APT_INSTALL} apt-utils
  apt-ftparchive packages . | sed 's|^Filename: ./|Filename: |' >Packages
  apt-ftparchive release . >/tmp/Release
  grep -v ^Date: /tmp/Release | sed '1i Date: Sat, 01 Jan 2000 00:00:00 UTC' >Release`;

const RPM_REPOSITORY = `
  ${APT_INSTALL} rpm createrepo-c
  package() {
    printf '%s\\n' "Name: $1" "Version: $2" "Release: 1" "Summary: test package" "License: Apache-2.0" \\
      "BuildArch: noarch" "\${@:3}" %description test %install "mkdir -p %{buildroot}/usr/share/$1" \\
      "echo $2 >%{buildroot}/usr/share/$1/version" %files "/usr/share/$1" >/tmp/package.spec
    rpmbuild -bb --define '_rpmdir /out' --define '__os_install_post %{nil}' /tmp/package.spec
  }
  package lab-hello 1.0
  package lab-needs-hello 1.0 "Requires: lab-hello"
  package lab-versioned 1.0
  package lab-versioned 2.0
  package lab-left 1.0 "Conflicts: lab-right"
  package lab-right 1.0 "Conflicts: lab-left"
  createrepo_c /out`;

export const aptRepository = (): Promise<string> => buildOnBase("apt-repository", APT_REPOSITORY, "out");
export const rpmRepository = (): Promise<string> => buildOnBase("rpm-repository", RPM_REPOSITORY, "out");
