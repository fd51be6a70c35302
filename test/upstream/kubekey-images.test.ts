import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { fixture, loadTexts } from "../import/load.ts";
import { config, imagesOf } from "../import/samples.ts";
import { createLab } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { hostForKubeKey, KUBEKEY_3, KUBEKEY_4, unpackKubeKey } from "./kubekey.ts";

describeUpstream("KubeKey v3's list of images", { files: [KUBEKEY_3] }, () => {
  const PLUGIN_IMAGES = /\/calico\/(cni|node|kube-controllers):/;

  it.each([
    ["cluster", [PLUGIN_IMAGES]],
    ["cluster-full", [PLUGIN_IMAGES, /\/kube-vip:/]],
  ])("has the names that kkctl pulls for %s.yaml", async (name, extras) => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const { kubernetes, registry } = parseAllDocuments(fixture(name))[0].toJS().spec;
    const manifest = join(await lab.tempDir("manifest"), "manifest.yaml");
    const kk = await unpackKubeKey(lab, KUBEKEY_3);
    await lab.exec([kk, "create", "manifest", "--with-kubernetes", kubernetes.version, "--filename", manifest]);

    // The list has every plugin's images, as they are called before `kk artifact images push` moves them.
    const host = registry.privateRegistry.toLowerCase().replace(/^https:\/\/|\/$/g, "");
    const wanted = [/\/(pause|coredns|kube-(apiserver|controller-manager|scheduler|proxy)):/, ...extras];
    const listed = parse(await readFile(manifest, "utf8"))
      .spec.images.filter((image) => wanted.some((pattern) => pattern.test(image)))
      .map((image) => image.split("/"))
      .map(([, namespace, last]) => `${host}/${registry.namespaceOverride || namespace}/${last}`);
    // KubeKey v3's list leaves out the image of a stacked etcd.
    const pulled = imagesOf(fixture(name)).filter((image) => !image.includes("/etcd:"));
    expect(pulled.sort()).toEqual(listed.sort());
  });
});

describeUpstream("KubeKey v4's list of images", { files: [KUBEKEY_4] }, () => {
  // KubeKey lists each image as this registry would have it, and pulls none.
  const registry = "127.0.0.1:1";
  let lab, host;

  beforeAll(async () => {
    lab = await createLab();
    host = await hostForKubeKey(lab, "n1");
    await host.copyIn(await unpackKubeKey(lab, KUBEKEY_4), "/usr/local/bin/kk");
    await host.exec("chmod +x /usr/local/bin/kk");
  });

  afterAll(() => lab?.destroy());

  it.each(Array.from({ length: 12 }, (_, index) => 23 + index))(
    "has what kkctl pulls for config.yaml with 1.%i, or kkctl says what it lacks",
    async (minor) => {
      const version = `v1.${minor}.4`;
      for (const type of ["calico", "cilium", "flannel", "kubeovn"]) {
        const text = config({
          download: { kubernetes: { kube_version: [version] }, cni: { type: [type] }, images: { registry } },
          kubernetes: {
            ...{ kube_version: version, sandbox_image: null },
            control_plane_endpoint: { type: "kube-vip", kube_vip: { address: "192.0.2.100" } },
          },
          image_registry: { auth: { registry } },
          etcd: { deployment_type: "internal", etcd_version: null },
          dns: { coredns: null },
          cni: { type },
          image_manifests: [],
        });
        await host.writeFile("/root/config.yaml", text);
        const list =
          "kk artifact images --pull --set download.fetch=false --config /root/config.yaml --workdir /root/work";
        await host.exec(`rm -rf /root/work && ${list}`);
        const listed = parse(await host.readFile("/root/work/kubekey/manifests.yaml")).download.images.manifests;
        const saidToLack = loadTexts([text])
          .notes.map((note) => note.text)
          .filter((note) => note.startsWith("lacks"));
        const unlisted = imagesOf(text).filter((image) => !listed.includes(image));
        expect(
          unlisted.filter((image) => !saidToLack.join().includes(image)),
          type,
        ).toEqual([]);
        expect(saidToLack, type).toHaveLength(unlisted.length > 0 ? 1 : 0);
      }
    },
  );
});
