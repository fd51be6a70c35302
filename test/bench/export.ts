import { randomBytes } from "node:crypto";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pack } from "tar-stream";
import { cached } from "../lab/cache/store.ts";
import { storeImage } from "../lab/oci.ts";
import { run } from "../lab/shell.ts";
import { imagePlan } from "../support/bundles.ts";
import { loopback, registryFields, startRegistry, tempDir } from "../support/index.ts";
import { kkctl, repeated, say, seconds } from "./measure.ts";

/** In MB, as compressed: 630 in all. No two images share a layer, which would favour kkctl. */
const SIZES = Array.from({ length: 35 }, (_, index) => index + 1);

async function images() {
  const folder = await cached("bench-images", SIZES, async (dir) => {
    const stored = [];
    for (const size of SIZES) {
      const archive = pack();
      archive.entry({ name: "data" }, randomBytes(size * 1e6));
      archive.finalize();
      stored.push(await storeImage(dir, await buffer(archive), "amd64"));
    }
    await writeFile(join(dir, "images.json"), JSON.stringify(stored));
  });
  return JSON.parse(await readFile(join(folder, "images.json"), "utf8")).map((image) => ({ ...image, folder }));
}

export async function* exportRow({ repeats }) {
  say("exporting images");
  const registry = await startRegistry(loopback());
  try {
    const names = SIZES.map((size) => `bench/image-${size}`);
    for (const [index, image] of (await images()).entries()) await registry.addImage(`${names[index]}:1`, image);
    const plan = await imagePlan({
      registries: { [registry.host]: registryFields(registry) },
      images: { prepull: names.map((name) => `${registry.host}/${name}:1`) },
    });
    const dir = tempDir("export");
    const [list, out] = [join(dir, "images.yaml"), join(dir, "out")];
    const tags = Object.fromEntries(names.map((name) => [name, ["1"]]));
    await writeFile(list, JSON.stringify({ [registry.host]: { "tls-verify": false, images: tags } }));

    /** Each run starts with no cache and no output. */
    const afresh = async (work) => {
      await mkdir(out);
      return seconds(work).finally(() => rm(out, { recursive: true }));
    };
    const exporting = ["bundle", "export", plan, "--images-only", "--out", join(out, "site.tar")];
    const rounds = await repeated(repeats, async () => ({
      ours: await afresh(() => kkctl(exporting, { home: join(out, "home"), env: { DOCKER_CONFIG: out } })),
      theirs: await afresh(() => run(["skopeo", "--insecure-policy", "sync", "--src=yaml", "--dest=dir", list, out])),
    }));
    yield {
      work: `Export of ${SIZES.length} images`,
      unit: "s",
      samples: rounds.map(({ ours }) => ours),
      baseline: { name: "`skopeo sync`", samples: rounds.map(({ theirs }) => theirs) },
      target: { times: 1 },
    };
  } finally {
    await registry.stop();
  }
}
