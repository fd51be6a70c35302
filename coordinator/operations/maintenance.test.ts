import { createHash } from "node:crypto";
import { expect, it } from "vitest";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost } from "../../compile/preview/fresh-host.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { createArtifactSource } from "../../supply/artifact-source.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { checkSnapshot, etcdReleasesFor } from "./maintenance.ts";

const DATA = Buffer.alloc(4096, "data");
const WHOLE = Buffer.concat([DATA, createHash("sha256").update(DATA).digest()]);

function coordinator() {
  const store = new BlobStore(tempDir());
  return { store, artifacts: createArtifactSource(store), signal: new AbortController().signal };
}

async function check(content) {
  const context = coordinator();
  await checkSnapshot(await context.store.add([content]), context);
}

it("takes a snapshot that ends with its checksum", () => expect(check(WHOLE)).resolves.toBeUndefined());

it.each([0, 32, 4096, 4127])("refuses one that was cut to %d bytes, before any server stops", (length) =>
  expect(check(WHOLE.subarray(0, length))).rejects.toThrow("not a whole snapshot"),
);

function releases(kubernetes, given) {
  const nodes = [{ name: "cp", address: "192.0.2.1", roles: ["control-plane"] }];
  const spec = { nodes, downloads: { folder: "empty" }, kubernetes: { network: { plugin: "none" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  return etcdReleasesFor(
    plan,
    [{ ...freshHost(plan, plan.spec.nodes[0], "arm64"), resolved: {} }],
    given,
    coordinator(),
  );
}

it("names the archive that an image without etcdutl needs, and takes it when it is given", async () => {
  const remedy = expect.stringMatching(/v3\.6\.4\/etcd-v3\.6\.4-linux-arm64\.tar\.gz.*--etcd-archive/);
  await expect(releases({ version: "v1.34.1" })).rejects.toMatchObject({ problems: [{ remedy }] });
  const given = { digest: "given" };
  expect(await releases({ version: "v1.34.1" }, given)).toEqual(new Map([["cp", given]]));
});

it.each([{ version: "v1.33.4" }, { version: "v1.34.2" }, { version: "v1.34.1", etcd: { imageTag: "v3.6.4" } }])(
  "needs no archive for %j",
  async (kubernetes) => expect(await releases(kubernetes)).toEqual(new Map()),
);

it("refuses an archive that k3s would not use", () =>
  expect(releases({ distribution: "k3s", version: "v1.34.1+k3s1" }, {})).rejects.toThrow("its own program"));
