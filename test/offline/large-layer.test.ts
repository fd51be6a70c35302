import { createReadStream } from "node:fs";
import { readFile, rename, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pack } from "tar-stream";
import { afterAll, expect, test } from "vitest";
import { hexOf, measure } from "../../shared/blobs/digest.ts";
import { storeBlob, storeDocument } from "../lab/oci.ts";
import { kkctlJson, skopeoDigest } from "../support/bundles.ts";
import { createLab, describeLab, labPlan, startRegistry } from "../support/index.ts";

const OCI = "application/vnd.oci.image";
const LAYER_BYTES = 2_000_000_000;
const MOST_BYTES = 250_000_000;

/** An uncompressed layer with one file of zeros. It is sparse here, but nothing downstream knows that. */
async function largeImage(folder) {
  const archive = pack();
  archive
    .on("error", () => {})
    .entry({ name: "large", size: LAYER_BYTES })
    .on("error", () => {});
  const path = join(folder, "layer");
  for await (const header of archive) {
    await writeFile(path, header);
    break;
  }
  await truncate(path, 512 + LAYER_BYTES + 1024);
  const layer = {
    mediaType: `${OCI}.layer.v1.tar`,
    ...(await measure(createReadStream(path, { highWaterMark: 1 << 20 }))),
  };
  await rename(path, join(folder, hexOf(layer.digest)));
  const settings = { os: "linux", architecture: "amd64", rootfs: { type: "layers", diff_ids: [layer.digest] } };
  const config = await storeBlob(folder, `${OCI}.config.v1+json`, Buffer.from(JSON.stringify(settings)));
  const manifest = await storeDocument(folder, `${OCI}.manifest.v1+json`, { config, layers: [layer] });
  return { folder, manifests: [manifest], blobs: [config, layer] };
}

const peakIn = (status) => Number(/VmHWM:\s*(\d+) kB/.exec(status)[1]) * 1024;

describeLab("a 2 GB layer", () => {
  let lab;
  afterAll(() => lab?.destroy());

  test("is exported, pushed and applied with no process above 250 MB", async () => {
    lab = await createLab();
    const [host, source, target] = await Promise.all([
      lab.up("n1", { variant: "containerd" }),
      startRegistry(lab),
      startRegistry(lab),
    ]);
    const digest = await source.addImage("team/large:1", await largeImage(await lab.tempDir()));
    const dir = await lab.tempDir();
    const bundle = join(dir, "site.tar");

    const probe = join(dir, "probe.cjs");
    const record = `fs.writeFileSync("${dir}/peak-" + process.env.STAGE, fs.readFileSync("/proc/self/status"))`;
    await writeFile(probe, `const fs = require("fs"); process.on("exit", () => ${record});`);
    const run = (STAGE, args, options) =>
      kkctlJson(args, { lab, timeout: 500_000, env: { STAGE, NODE_OPTIONS: `--require ${probe}` }, ...options });
    const planWith = async (spec) =>
      (await labPlan(lab, { spec: { containerd: {}, images: { prepull: ["quay.io/team/large:1"] }, ...spec } })).path;

    const outside = await planWith({ mirrors: { "quay.io": [source.url] } });
    await run("export", ["bundle", "export", outside, "--images-only", "--out", bundle], {
      home: join(dir, "outside"),
    });
    await Promise.all([source.stop(), rm(join(dir, "outside"), { recursive: true })]);
    await run("push", ["bundle", "push", bundle, "--to", target.url]);
    const reached = await lab.forward(lab.address, target.port);
    expect(await skopeoDigest(`docker://127.0.0.1:${reached.port}/team/large:1`)).toBe(digest);
    await run("apply", ["apply", await planWith({}), "--bundle", bundle]);
    expect(await host.output(["ctr", "-n", "k8s.io", "images", "check"])).toMatch(/team\/large:1 .* complete .* true/);

    const { pid } = JSON.parse(await readFile(join(lab.dir, "kkctl-home/embedded/serving.json"), "utf8"));
    const peaks = {
      coordinator: peakIn(await readFile(`/proc/${pid}/status`, "utf8")),
      agent: peakIn(await host.output("cat /proc/$(systemctl show --value -p MainPID kk-agent)/status")),
    };
    for (const name of ["export", "push", "apply"])
      peaks[name] = peakIn(await readFile(join(dir, `peak-${name}`), "utf8"));
    console.info(
      Object.entries(peaks)
        .map(([name, bytes]) => `${name} ${Math.round(bytes / 1e6)} MB`)
        .join(", "),
    );
    expect(Object.entries(peaks).filter(([, bytes]) => bytes > MOST_BYTES)).toEqual([]);
  });
});
