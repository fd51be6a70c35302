import { readdir, readFile, stat } from "node:fs/promises";
import { join, posix } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { readRegularFile } from "../../shared/input-file.ts";

type Ignores = (path: string, isFolder: boolean) => boolean;

/**
 * Packs a chart's folder as a .tgz. Unlike `helm package`, it gives the same bytes for the same files, so an unchanged
 * chart is not upgraded.
 */
export async function packChart(folder: string): Promise<Buffer> {
  // This fails at once for a folder that is no chart, however large it is.
  await stat(join(folder, "Chart.yaml"));
  const ignores = ignoreRules(String(await readRegularFile(join(folder, ".helmignore")).catch(() => "")));
  const archive = pack();
  const packed = buffer(archive as AsyncIterable<Buffer>);
  for await (const path of filesBelow(folder, "", ignores)) {
    archive.entry({ name: `chart/${path}`, mode: 0o644, mtime: new Date(0) }, await readFile(join(folder, path)));
  }
  archive.finalize();
  const compressed = gzipSync(await packed);
  // This byte names the system that compressed it.
  compressed[9] = 0xff;
  return compressed;
}

async function* filesBelow(root: string, folder: string, ignores: Ignores): AsyncIterable<string> {
  for (const name of (await readdir(join(root, folder))).sort()) {
    const path = posix.join(folder, name);
    const info = await stat(join(root, path));
    if (ignores(path, info.isDirectory())) continue;
    if (info.isDirectory()) yield* filesBelow(root, path, ignores);
    else if (info.isFile()) yield path;
  }
}

/** As in Helm, a pattern with a slash is matched against the whole path, and any other against the last name. */
function ignoreRules(text: string): Ignores {
  const rules = [".git", "templates/.?*", ...text.split("\n")]
    .map((line) => line.trim())
    .filter((line) => line !== "" && !line.startsWith("#"))
    .map((line) => {
      const glob = line.replace(/^!|\/$/g, "");
      const source = glob
        .replace(/^\//, "")
        .replace(/\[[^\]]+\]|[^\w/]/g, (token) =>
          token.length > 1 ? token : ({ "*": "[^/]*", "?": "[^/]" }[token] ?? `\\${token}`),
        );
      const pattern = new RegExp(`${glob.includes("/") ? "^" : "(^|/)"}${source}$`);
      return { pattern, foldersOnly: line.endsWith("/"), keeps: line.startsWith("!") };
    });
  return (path, isFolder) =>
    rules.findLast(({ pattern, foldersOnly }) => pattern.test(path) && (isFolder || !foldersOnly))?.keeps === false;
}
