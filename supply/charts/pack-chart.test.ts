import { mkdir, mkdtemp, rm, utimes, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { packChart } from "./pack-chart.ts";

async function folderWith(files) {
  const folder = await mkdtemp(join(tmpdir(), "chart-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  for (const [path, content] of Object.entries<string>(files)) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), content);
  }
  return folder;
}

test("the archive depends on the files' content, and not on their times", async () => {
  const folder = await folderWith({ "Chart.yaml": "name: a" });
  const first = await packChart(folder);
  await utimes(join(folder, "Chart.yaml"), 1, 1);
  expect(await packChart(folder)).toEqual(first);
  await writeFile(join(folder, "Chart.yaml"), "name: b");
  expect(await packChart(folder)).not.toEqual(first);
});

test("what .helmignore names is left out", async () => {
  const kept = [".helmignore", "Chart.yaml", "ci", "files/top.txt", "templates/a.yaml"];
  const ignored = [".git/HEAD", "a.swp", "files/b.swp", "files/ci/x", "top.txt", "templates/.a.yaml"];
  const files = Object.fromEntries([...kept, ...ignored].map((path) => [path, ""]));
  const archive = await packChart(await folderWith({ ...files, ".helmignore": "# note\n*.sw[po]\nci/\n/top.txt\n" }));
  expect(
    gunzipSync(archive)
      .toString()
      .match(/(?<=chart\/)[^\0]+/g),
  ).toEqual(kept);
});
