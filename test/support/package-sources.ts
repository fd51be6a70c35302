import { APT_INSTALL, buildOnBase } from "../lab/cache/rootfs.ts";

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
