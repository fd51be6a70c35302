import type { ClusterSettings } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { SYSTEM } from "../../kubernetes/objects.ts";
import { formatYaml } from "../../kubernetes/yaml.ts";
import { unlessApiIsDown } from "../kubernetes/api-guard.ts";
import type { ActContext, Action } from "../resource.ts";
import { clusterConfigurationOf } from "./cluster-configuration.ts";
import { grantConfigz, isConfigzGranted } from "./configz-access.ts";
import { COREFILE_MAP, currentCorefile, restartCoreDns, waitForCoreDns } from "./coredns.ts";
import { restartKubeProxies } from "./kube-proxy.ts";
import { documentOf, kubeadmWith } from "./run.ts";

// Kept in the cluster and not on a node, since any control plane may be the one to apply the next change.
const RECORD = `${SYSTEM}/configmaps/kkctl`;

type Parts = Record<"kubeadm" | "kube-proxy" | "coredns" | "Corefile", string>;

export const clusterSettings: Action<ClusterSettings> = {
  guard: (spec, context) =>
    unlessApiIsDown("the cluster's settings", context, async () => {
      const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
      const [wanted, present, granted] = await Promise.all([
        partsOf(spec),
        presentParts(spec, api),
        isConfigzGranted(api),
      ]);
      const stale = staleParts(wanted, present);
      if (stale.length === 0) return granted ? undefined : { summary: "let nodes read their kubelet's configuration" };
      const diff = stale.map((part) => unifiedDiff(part, present[part], wanted[part])).join("");
      const restarts = new Set(
        stale.filter((part) => part !== "kubeadm").map((part) => part.replace("Corefile", "coredns")),
      );
      return { summary: `update the cluster's settings for ${stale.join(", ")}`, diff, restarts: [...restarts] };
    }),

  async run(spec, context) {
    const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
    const wanted = await partsOf(spec);
    const stale = staleParts(wanted, await presentParts(spec, api));
    const phase = (...names: string[]): Promise<void> => kubeadmWith(spec.config, ["init", "phase", ...names], context);
    await grantConfigz(api);
    if (stale.includes("kubeadm")) await phase("upload-config", "all");
    if (stale.includes("kube-proxy")) {
      await phase("addon", "kube-proxy");
      await restartKubeProxies(api, context);
    }
    if (stale.includes("coredns") || stale.includes("Corefile")) {
      // kubeadm writes its own Corefile only where there is none.
      if (stale.includes("Corefile") && spec.corefile === "") await api.delete(COREFILE_MAP);
      if (stale.includes("coredns") || spec.corefile === "") await phase("addon", "coredns");
      await restartCoreDns(api, spec.corefile);
      await waitForCoreDns(api, context);
    }
    await record(wanted, api);
  },
};

/** After `kubeadm init`, which has applied all of the settings but the Corefile. */
export async function adoptClusterSettings(spec: ClusterSettings, context: ActContext): Promise<void> {
  const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
  await grantConfigz(api);
  if (spec.corefile !== "") await restartCoreDns(api, spec.corefile);
  await record(await partsOf(spec), api);
}

async function partsOf({ config, corefile, endpointLayout }: ClusterSettings): Promise<Parts> {
  const cluster = await clusterConfigurationOf(config);
  const { imageRepository, dns } = cluster;
  return {
    kubeadm: await formatYaml(cluster, await documentOf(config, "KubeletConfiguration")),
    "kube-proxy": await formatYaml(
      { imageRepository, endpointLayout },
      await documentOf(config, "KubeProxyConfiguration"),
    ),
    coredns: await formatYaml(dns ?? {}),
    Corefile: corefile,
  };
}

async function presentParts({ corefile }: ClusterSettings, api: KubeApi): Promise<Partial<Parts>> {
  const recorded = (await api.get<{ data?: Partial<Parts> }>(RECORD))?.data ?? {};
  // A Corefile that the plan gives is compared with the live one too, so that an edit by hand shows.
  const live = corefile === "" ? "" : await currentCorefile(api);
  return { ...recorded, Corefile: live === corefile ? recorded.Corefile : live };
}

function staleParts(wanted: Parts, present: Partial<Parts>): (keyof Parts)[] {
  return (Object.keys(wanted) as (keyof Parts)[]).filter((part) => wanted[part] !== (present[part] ?? ""));
}

async function record(data: Parts, api: KubeApi): Promise<void> {
  if (await api.get(RECORD)) await api.patch(RECORD, { data });
  else await api.create(`${SYSTEM}/configmaps`, { metadata: { name: "kkctl" }, data });
}
