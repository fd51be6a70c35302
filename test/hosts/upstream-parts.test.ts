// CI cannot run the suites of test/upstream/set-ups.ts, so this keeps their plans and parts in step with kkctl.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { plannedAddons } from "../../compile/addons/planned.ts";
import { candidatesOf } from "../../compile/core/artifact.ts";
import { planImages } from "../../compile/images/planned.ts";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost, planArtifacts } from "../../compile/preview/fresh-host.ts";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { createLab, describeLab, downloadsFolder, labPlan, runKkctl, startRegistry } from "../support/index.ts";
import { CALICO_IPIP, CILIUM, K3S_IMAGE_LIST, KUBE_OVN, k3s } from "../upstream/set-ups.ts";
import { planOf } from "../upstream/virtual-cluster.ts";

/** The names in a release's k3s-images.txt, with a made-up tag. */
const K3S_IMAGES = `klipper-helm klipper-lb local-path-provisioner mirrored-coredns-coredns mirrored-library-busybox
  mirrored-library-traefik mirrored-metrics-server mirrored-pause`.replace(/\S+/g, "docker.io/rancher/$&:1");
const HOSTS = ["cp", "worker"].map((name, index) => ({ name, address: `10.99.0.${11 + index}`, options: {} }));

describeLab("the upstream suites on virtual hosts", () => {
  let lab, registry;
  beforeAll(async () => {
    lab = await createLab();
    registry = await startRegistry(lab, { port: 5000, tls: true, login: { username: "puller", password: "a secret" } });
  });
  afterAll(() => lab?.destroy());

  it.each([
    ["k3s", k3s(K3S_IMAGES)],
    ["Calico", CALICO_IPIP],
    ["Cilium", CILIUM],
    ["Kube-OVN", KUBE_OVN],
  ])("%s has a valid plan, and names just the parts that the lab lacks for it", async (_, setUp) => {
    const downloads = await downloadsFolder();
    const { path, yaml } = await labPlan(lab, planOf(setUp, { hosts: HOSTS, registry, downloads }));
    const { exitCode, stderr } = await runKkctl(["validate", path], { lab });
    expect(exitCode, stderr).toBe(0);

    const plan = planFromDocument(parse(yaml));
    const lacked = planArtifacts(plan, "amd64")
      .filter((artifact) => !artifact.optional)
      .filter((artifact) => !candidatesOf(artifact).some(({ key }) => existsSync(join(downloads, key))))
      .flatMap(({ key, checksumKey }) => [key, checksumKey]);
    const addons = plannedAddons(plan).flatMap(
      ({ chart, manifests }) => chart?.key ?? manifests.map(({ url }) => url.host + url.pathname),
    );
    expect(setUp.files.filter((file) => file !== K3S_IMAGE_LIST)).toEqual([...lacked, ...addons]);

    const pulled = planImages(plan)
      .filter(({ neededOn }) => plan.spec.nodes.some((node) => neededOn(freshHost(plan, node, "amd64"))))
      .filter(({ source }) => !formatImageRef(source).startsWith("registry.k8s.io/"))
      .map(({ ref }) => formatImageRef(ref));
    const pushed = setUp.images.map((image) => image.replace(/^[^/]+/, registry.host));
    expect(pushed.sort()).toEqual(pulled.sort());
  });
});
