import { fileURLToPath } from "node:url";

/** A file that ships with kkctl, by its path from the package's root, which is just above both shared/ and dist/. */
export function packageFile(path: string): string {
  return fileURLToPath(new URL(`../${path}`, import.meta.url));
}
