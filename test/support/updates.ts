import type { Host } from "../lab/index.ts";

interface Deb {
  /** A suite whose name has `security` in it counts as one for security updates, as Debian's and Ubuntu's do. */
  suite?: string;
  control?: string;
  postinst?: string;
}

/** Builds a package into an apt repository in a folder of the host, and gives its file. */
export async function publishDeb(host: Host, name: string, version: string, deb: Deb = {}): Promise<string> {
  const { suite = "stable", control = "", postinst } = deb;
  const root = `/tmp/${name}-${version}`;
  const fields = `Package: ${name}\nVersion: ${version}\nArchitecture: all\nMaintainer: lab\nDescription: lab\n${control}`;
  await host.writeFile(`${root}/DEBIAN/control`, fields);
  if (postinst) await host.writeFile(`${root}/DEBIAN/postinst`, `#!/bin/sh\n${postinst}\n`, 0o755);
  const [file, lists] = [`${name}_${version}.deb`, `dists/${suite}/main/binary-amd64`];
  await host.exec(`set -e; mkdir -p /srv/apt/${lists}; cd /srv/apt; dpkg-deb --build ${root} ${file}
    echo 'deb [trusted=yes] copy:/srv/apt ${suite} main' >/etc/apt/sources.list.d/${suite}.list
    { cat ${root}/DEBIAN/control; echo "Filename: ${file}"; echo "Size: $(stat -c %s ${file})"
      echo "SHA256: $(sha256sum <${file} | cut -c-64)"; echo; } >>${lists}/Packages
    cd dists/${suite}; list=main/binary-amd64/Packages
    printf 'Suite: ${suite}\\nComponents: main\\nArchitectures: amd64\\nDate: %s\\nSHA256:\\n %s %s %s\\n' \\
      "$(date -Ru)" "$(sha256sum <$list | cut -c-64)" "$(stat -c %s $list)" $list >Release`);
  return `/srv/apt/${file}`;
}

/** Installs version 1.0 of a package, and publishes 2.0. */
export async function withUpdate(host: Host, name: string, update: Deb = {}): Promise<void> {
  await host.exec(["dpkg", "--install", await publishDeb(host, name, "1.0")]);
  await publishDeb(host, name, "2.0", update);
}

export const debVersion = (host: Host, name: string): Promise<string> =>
  host.output(`dpkg-query --show ${name} | cut -f2`);
