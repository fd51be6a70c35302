import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import type { Build, SystemPackage } from "./packages.ts";

const MACHINES = { amd64: "x86_64", arm64: "aarch64" };

export async function buildRpm({ name, summary, root, owns, hooks }: SystemPackage, build: Build): Promise<string> {
  const version = build.version.replaceAll("-", "~");
  const script = (call: string): string => `${hooks.replaceAll("%", "%%")}\n${call}`;
  // `$1` is how many versions remain, so it is 0 only when the package is removed.
  const spec = `Name: ${name}
Version: ${version}
Release: ${build.revision}
Summary: ${summary}
License: Apache-2.0
Packager: ${build.maintainer}
AutoReqProv: no
Requires: ${["glibc >= 2.28", "libstdc++", "systemd", ...build.libraries.map((name) => `${name}()(64bit)`)].join(", ")}
%description
It carries its own Node.js.
%install
cp -a '${root}/.' '%{buildroot}'
%post
${script('if [ "$1" = 1 ]; then installed yes; else installed no; fi')}
%preun
${script('if [ "$1" = 0 ]; then removing; fi')}
%postun
${script('if [ "$1" = 0 ]; then removed; fi')}
%files
%defattr(-,root,root,-)
${owns.join("\n")}
`;
  const file = `${name}-${version}-${build.revision}.${MACHINES[build.arch]}.rpm`;
  const macros = {
    _topdir: `${root}.rpm`,
    _dbpath: `${root}.rpm/db`,
    _rpmdir: build.out,
    _rpmfilename: file,
    _binary_payload: `w${build.level}.gzdio`,
    _buildhost: "localhost",
    // The programs are their publishers' own, so nothing strips or indexes them.
    __os_install_post: "%{nil}",
    _build_id_links: "none",
    debug_package: "%{nil}",
  };
  await writeFile(`${root}.spec`, spec);
  const defines = Object.entries(macros).flatMap(([macro, value]) => ["--define", `${macro} ${value}`]);
  await execa("rpmbuild", ["-bb", "--quiet", "--target", `${MACHINES[build.arch]}-linux`, ...defines, `${root}.spec`]);
  return join(build.out, file);
}
