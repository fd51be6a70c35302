import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import type { Build, SystemPackage } from "./packages.ts";

const SCRIPTS = {
  // postinst is given an old version after a plain removal too. Only preinst is told that this is no upgrade.
  preinst: 'if [ "$1" = install ]; then touch "/var/lib/$DPKG_MAINTSCRIPT_PACKAGE.first"; fi',
  postinst: `[ "$1" = configure ] || exit 0
if rm "/var/lib/$DPKG_MAINTSCRIPT_PACKAGE.first" 2>/dev/null; then installed yes; else installed no; fi`,
  prerm: 'if [ "$1" = remove ]; then removing; fi',
  postrm: "case $1 in remove) removed ;; purge) purged ;; esac",
};

/** Only for the libraries of the official builds and of Debian's: other packages are not named after their files. */
function packageOf(library: string): string[] {
  return /^lib(atomic|node)\.so\.\d+$/.test(library) ? [library.replace(".so.", "")] : [];
}

export async function buildDeb({ name, summary, root, hooks }: SystemPackage, build: Build): Promise<string> {
  // `~` sorts a pre-release before its release.
  const version = `${build.version.replaceAll("-", "~")}-${build.revision}`;
  const control = {
    Package: name,
    Version: version,
    Architecture: build.arch,
    Maintainer: build.maintainer,
    "Installed-Size": (await execa("du", ["--summarize", "--apparent-size", "-k", root])).stdout.split("\t")[0],
    Depends: ["libc6 (>= 2.28)", "libstdc++6", "systemd", ...build.libraries.flatMap(packageOf)].join(", "),
    Section: "admin",
    Priority: "optional",
    Description: `${summary}\n It carries its own Node.js.`,
  };
  const folder = join(root, "DEBIAN");
  await mkdir(folder);
  const fields = Object.entries(control).map(([field, value]) => `${field}: ${value}\n`);
  await writeFile(join(folder, "control"), fields.join(""));
  for (const [script, call] of Object.entries(SCRIPTS)) {
    await writeFile(join(folder, script), `#!/bin/sh\nset -e\n${hooks}\n${call}\n`, { mode: 0o755 });
  }
  const file = join(build.out, `${name}_${version}_${build.arch}.deb`);
  await execa("dpkg-deb", ["--root-owner-group", "-Zgzip", `-z${build.level}`, "--build", root, file]);
  await rm(folder, { recursive: true });
  return file;
}
