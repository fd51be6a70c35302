import { execa } from "execa";
import { APT_INSTALL, addSuite, buildOnBase } from "../lab/cache/rootfs.ts";
import type { Host } from "../lab/index.ts";

/** Debian's own packages with all that they depend on, down to the C library, signed with the key in key.asc. */
const SIGNED_REPOSITORY = `
  apt-get install --yes --download-only --no-install-recommends -o Dir::State::status=/dev/null \\
    conntrack iptables iproute2 openssl curl
  cp /var/cache/apt/archives/*.deb /out
  cd /out
  for file in *%3a*; do mv "$file" "\${file/\\%3a/.}"; done
  ${APT_INSTALL} apt-utils gpg gpg-agent
  apt-ftparchive packages . | sed 's|^Filename: ./|Filename: |' >Packages
  apt-ftparchive release . | grep -v ^Date: | sed '1i Date: Sat, 01 Jan 2000 00:00:00 UTC' >/tmp/Release
  gpg --batch --passphrase '' --quick-generate-key kkctl-test ed25519 sign never
  gpg --batch --clearsign --output InRelease /tmp/Release
  gpg --export --armor >key.asc
  gpgconf --kill all`;

export const signedAptRepository = () => buildOnBase("signed-apt-repository", SIGNED_REPOSITORY, "out");

/** What an export for an rpm distribution needs on the exporting machine, as a tree to lay over a lab host's. */
export const rpmExportTools = () =>
  buildOnBase("rpm-export-tools", `${APT_INSTALL} dnf dnf-plugins-core createrepo-c`, "upper");

/** dnf5 from Debian's testing, under the name that Fedora gives it, as a tree to lay over a lab host's. */
export const dnf5Tools = () =>
  buildOnBase(
    "dnf5-tools",
    `${addSuite("forky")}
    ${APT_INSTALL} --target-release forky dnf5 createrepo-c
    ln -s dnf5 /usr/bin/dnf`,
    "upper",
  );

/** Empty packages with the names and relations of Red Hat's, signed with the key in key.asc. One is in a module. */
const RED_HAT_REPOSITORY = `
  ${APT_INSTALL} rpm createrepo-c gpg gpg-agent
  package() {
    printf '%s\\n' "Name: $1" "Version: $2" "Release: $3" "Summary: test package" "License: Apache-2.0" \\
      "BuildArch: noarch" "\${@:4}" %description test %files >/tmp/package.spec
    rpmbuild -bb --define '_rpmdir /out' /tmp/package.spec
  }
  package iptables-nft 1.8.10 1 "Provides: iptables"
  package iptables-legacy 1.8.10 1 "Provides: iptables"
  package kernel-modules-extra 6.12.0 55.9.1.el10_0 "Provides: installonlypkg(kernel-module)"
  package kernel-modules-extra 6.12.0 124.8.1.el10_1 "Provides: installonlypkg(kernel-module)"
  package container-selinux 2.229.0 1.module+el8 "ModularityLabel: container-tools:rhel8:1:a"
  package rocky-release 8.10 1 "Provides: system-release" "Provides: base-module(platform:el8)"
  package needs-container-selinux 1.0 1 "Requires: container-selinux"
  gpg --batch --passphrase '' --quick-generate-key kkctl-test rsa2048 sign never
  rpmsign --define '_gpg_name kkctl-test' --addsign /out/noarch/*.rpm
  gpg --export --armor >/out/key.asc
  gpgconf --kill all
  cat >/out/modules.yaml <<END
---
document: modulemd
version: 2
data:
  {name: container-tools, stream: rhel8, version: 1, context: a, arch: x86_64, summary: test, description: test,
  license: {module: [MIT]}, dependencies: [{requires: {platform: [el8]}}],
  artifacts: {rpms: ["container-selinux-0:2.229.0-1.module+el8.noarch"]}}
---
document: modulemd-defaults
version: 1
data: {module: container-tools, stream: rhel8}
END
  createrepo_c /out`;

export const redHatRepository = () => buildOnBase("red-hat-repository", RED_HAT_REPOSITORY, "out");

/** Copies parts of a folder of this machine into one of a host. */
export async function copyTree(host: Host, folder: string, members: string[], destination: string) {
  await host.exec(["mkdir", "-p", destination]);
  // A layer marks a file that it removed with a device.
  const { stdout: paths } = await execa("find", [...members, "!", "-type", "c"], { cwd: folder });
  const input = execa("tar", ["-c", "--no-recursion", "-T", "-"], { cwd: folder, input: paths, buffer: false }).stdout;
  await host.exec(["tar", "-xC", destination], { input });
}

/** Packages at 1.0 in old/, and a repository of their updates in new/, with an advisory for `fixed` and containerd. */
const RPM_UPDATES = `
  ${APT_INSTALL} rpm createrepo-c
  package() {
    printf '%s\\n' "Name: $2" "Version: $3" "Release: 1" "Summary: test package" "License: Apache-2.0" \\
      "BuildArch: noarch" "\${@:4}" %description test %files >/tmp/package.spec
    rpmbuild -bb --define "_rpmdir /out/$1" /tmp/package.spec
  }
  long=a-package-whose-name-is-too-long-for-one-row-of-the-table-of-a-transaction
  for name in fixed containerd.io plain needs-runtime $long; do package old $name 1.0; done
  for name in fixed containerd.io; do package new $name 2.0; done
  package new $long 2.0 "Epoch: 3"
  package new plain 2.0 "Requires: newcomer"
  package new newcomer 1.0
  package new needs-runtime 2.0 "Requires: containerd.io >= 2.0"
  createrepo_c /out/new
  advisory() {
    echo "<update from='lab' status='final' type='security' version='1'><id>LAB-$1</id><title>fix</title>
      <issued date='2020-01-01 00:00:00'/><pkglist><collection><package name='$1' version='2.0' release='1' epoch='0'
      arch='noarch'><filename>$1-2.0-1.noarch.rpm</filename></package></collection></pkglist></update>"
  }
  echo "<updates>$(advisory fixed; advisory containerd.io)</updates>" >/tmp/updateinfo.xml
  modifyrepo_c /tmp/updateinfo.xml /out/new/repodata`;

export const rpmUpdates = () => buildOnBase("rpm-updates", RPM_UPDATES, "out");
