import { mmdebstrap } from "../lab/cache/debian.ts";
import { cached } from "../lab/cache/store.ts";

/** Debian's packages and all that they depend on, unpacked into a folder. */
export function debianFiles(suite: string, arch: string, packages: string[]) {
  const args = ["--variant=extract", `--architectures=${arch}`, `--include=${packages.join(",")}`, suite];
  return cached(`${packages[0]}-${suite}-${arch}`, args, (dir) => mmdebstrap([...args, dir]));
}
