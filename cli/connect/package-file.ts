import { fileURLToPath } from "node:url";

/** A file that ships with kkctl, by its path from the package's root. */
export function packageFile(path: string): string {
  const root = import.meta.url.endsWith(".ts") ? "../../" : "../"; // run from source, or from dist/
  return fileURLToPath(new URL(root + path, import.meta.url));
}
