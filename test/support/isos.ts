import { APT_INSTALL, buildOnBase } from "../lab/cache/rootfs.ts";

/** A name that is too long for its record, so that Rock Ridge continues it elsewhere. */
export const LONG_NAME = `iso-${"long".repeat(45)}`;

/**
 * ISOs as KubeKey makes them: packages under their mirror's host and path, an index with no Release, and Rock Ridge.
 * Each iso-* package holds /usr/share/NAME/version, and is in none of the lab's other repositories.
 */
const ISOS = `
  pool=/tmp/debs/security.example.test/debian-security/pool/updates/main/i/iso/too/deep
  mkdir -p $pool /tmp/rpms /tmp/wrapped
  apt-get install --yes --download-only --no-install-recommends conntrack iptables
  cp /var/cache/apt/archives/*.deb /tmp/debs
  ${APT_INSTALL} dpkg-dev genisoimage rpm createrepo-c
  deb() {
    mkdir -p /tmp/$1/{DEBIAN,usr/share/$1}
    echo $2 >/tmp/$1/usr/share/$1/version
    printf '%s\\n' "Package: $1" "Version: $2" "Architecture: all" "Maintainer: kkctl" "Description: test package" \\
      "\${@:3}" >/tmp/$1/DEBIAN/control
    dpkg-deb --build /tmp/$1 $pool
  }
  deb iso-hello 1.0+b1 "Provides: iso-greeting"
  deb iso-needs-hello 1.0 "Depends: iso-hello"
  deb ${LONG_NAME} 1.0
  cd /tmp/debs
  dpkg-scanpackages ./ /dev/null | gzip -9c >Packages.gz
  genisoimage -quiet -r -o /out/debs.iso /tmp/debs
  genisoimage -quiet -o /out/short-names.iso /tmp/iso-hello

  package() {
    printf '%s\\n' "Name: $1" "Version: $2" "Release: 1" "Summary: test package" "License: Apache-2.0" \\
      "BuildArch: noarch" "\${@:3}" %description test %install "mkdir -p %{buildroot}/usr/share/$1" \\
      "echo $2 >%{buildroot}/usr/share/$1/version" %files "/usr/share/$1" >/tmp/package.spec
    rpmbuild -bb --define '_rpmdir /tmp/rpms' --define '__os_install_post %{nil}' /tmp/package.spec
  }
  package iso-hello 1.0 "Epoch: 2" "Provides: iso-greeting"
  package iso-needs-hello 1.0 "Requires: iso-hello"
  createrepo_c /tmp/rpms
  genisoimage -quiet -r -o /out/rpms.iso /tmp/rpms
  cp -r /tmp/rpms /tmp/wrapped/rocky-9-rpms
  genisoimage -quiet -J -joliet-long -o /out/joliet.iso /tmp/wrapped
  genisoimage -quiet -r -o /out/no-index.iso /tmp/iso-hello`;

type IsoName = "debs" | "rpms" | "joliet" | "short-names" | "no-index";

/** `joliet` has the RPMs in a folder, as a program on Windows would pack them again. */
export async function isoPath(name: IsoName): Promise<string> {
  return `${await buildOnBase("isos", ISOS, "out")}/${name}.iso`;
}
