import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { kubeadmImageSettings } from "../../compile/distributions/kubeadm/images.ts";
import { planImages } from "../../compile/images/planned.ts";
import { planFromDocument } from "../../compile/load.ts";
import { kubeadmImagesOf } from "../../coordinator/assess/resolve.ts";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { KUBEADM_VERSIONS, kubeadmPath, runKkctl, tempDir } from "../support/index.ts";

const documentOf = (version, spec = {}) => ({
  metadata: { name: "p" },
  spec: {
    nodes: [{ name: "cp", address: "192.0.2.1", roles: ["control-plane"] }],
    kubernetes: { version, network: { plugin: "none" } },
    ...spec,
  },
});
const refsOf = (plan, resolved) =>
  planImages(plan, resolved)
    .map(({ ref }) => formatImageRef(ref))
    .sort();

async function write(value) {
  const path = join(tempDir(), "file.yaml");
  await writeFile(path, stringify(value));
  return path;
}

describe.each(KUBEADM_VERSIONS)("the images of Kubernetes %s", (version) => {
  const kubeadmLists = async (...flags) =>
    (await execa(await kubeadmPath(version), ["config", "images", "list", ...flags])).stdout.split("\n").sort();

  it("are those that kubeadm lists, by default and under a custom repository", async () => {
    const pinned = `--kubernetes-version=${version}`;
    expect(refsOf(planFromDocument(documentOf(version)))).toEqual(await kubeadmLists(pinned));
    const flat = documentOf(version, { images: { registry: "hub.example.com:8080", namespace: "k8s" } });
    expect(refsOf(planFromDocument(flat))).toEqual(
      await kubeadmLists(pinned, "--image-repository=hub.example.com:8080/k8s"),
    );
  });

  it("are what kubeadm asks for with kkctl's settings, where CoreDNS keeps its folder", async () => {
    const plan = planFromDocument(documentOf(version, { images: { registry: "hub.example.com/site" } }));
    const { imageRepository, dns, etcd } = kubeadmImageSettings(plan);
    const config = await write({
      apiVersion: `kubeadm.k8s.io/${version < "v1.31" ? "v1beta3" : "v1beta4"}`,
      kind: "ClusterConfiguration",
      kubernetesVersion: version,
      imageRepository,
      dns,
      etcd: { local: etcd },
    });
    expect(refsOf(plan)).toEqual(await kubeadmLists(`--config=${config}`));
  });
});

describe("kubeadm's own list", () => {
  const plan = planFromDocument(documentOf("v1.33.4"));
  const blobs = new Map([["dl.k8s.io/release/v1.33.4/bin/linux/amd64/kubeadm", { digest: "sha256:0" }]]);
  const listWith = (path, note = () => {}) =>
    kubeadmImagesOf(
      plan,
      { published: [], blobs },
      { artifacts: { cached: async () => path }, note, signal: AbortSignal.timeout(60_000) },
    );

  it("wins over the table", async () => {
    // A binary of another minor differs from the table, as a patch release that the table lacks would.
    const kubeadmImages = await listWith(await kubeadmPath("v1.34.3"));
    expect(refsOf(plan)).toContain("registry.k8s.io/pause:3.10");
    expect(refsOf(plan, { kubeadmImages })).toContain("registry.k8s.io/pause:3.10.1");
  });

  it("is done without, with a note, if the binary does not run", async () => {
    const notes = [];
    expect(await listWith(await write("not a program"), (note) => notes.push(note))).toBeUndefined();
    expect(notes).toEqual([expect.stringContaining("built-in image list")]);
  });
});

describe("kkctl images", () => {
  const spec = {
    registries: { "hub.example.com:8080": { plainHTTP: true, username: "robot$ci", password: { env: "UNSET" } } },
    mirrors: { "hub.example.com:8080": ["cache.example.com/hub"] },
    images: { registry: "hub.example.com:8080" },
  };

  it("lists sources and names, with no secret at hand", async () => {
    const { stdout } = await runKkctl(["images", "list", await write(documentOf("v1.23.14", spec)), "-o", "json"]);
    expect(JSON.parse(stdout)).toContainEqual({
      source: "k8s.gcr.io/coredns/coredns:v1.8.6",
      ref: "hub.example.com:8080/coredns/coredns:v1.8.6",
    });
  });

  it("explains a pull with the plan's lines", async () => {
    const path = await write(documentOf("v1.23.14", spec));
    const { stdout } = await runKkctl(["images", "explain", path, "k8s.gcr.io/pause:3.6"]);
    expect(stdout.replaceAll(path, "plan.yaml")).toMatchInlineSnapshot(`
      "k8s.gcr.io/pause:3.6 is pulled as hub.example.com:8080/kubernetes/pause:3.6 (plan.yaml:23 spec.images.registry)

      1. https://cache.example.com/v2/hub/kubernetes/pause/manifests/3.6 (mirror)
         trust:   the system's CAs
         login:   none
         plan:    plan.yaml:21 spec.mirrors["hub.example.com:8080"][0]

      2. http://hub.example.com:8080/v2/kubernetes/pause/manifests/3.6 (its own registry)
         trust:   plain HTTP
         login:   user robot$ci
         plan:    plan.yaml:14 spec.registries["hub.example.com:8080"]"
    `);
    expect(await runKkctl(["images", "explain", path, "Not An Image"])).toMatchObject({ exitCode: 2 });
  });
});
