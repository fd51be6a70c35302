import { basename } from "node:path";
import { merge } from "../lab/plan.ts";
import { run } from "../lab/shell.ts";
import { kubernetesImages, LabCluster, labPlan } from "../support/index.ts";
import { addLabSettings, clusterCreation, labSpec, OLD, PARTS, pushForKubeKey } from "../upstream/kubekey-cluster.ts";
import { upstreamPath } from "../upstream/location.ts";
import { cniConfig } from "./bare-kubeadm.ts";
import { install } from "./cluster.ts";
import { sameDownloads } from "./kubekey-downloads.ts";
import { kkctl, repeated, say } from "./measure.ts";

/** KubeKey installs no packages and stops without these, so the hosts of both sides come with them. */
const SITE = { version: OLD, hostOptions: { packages: ["conntrack", "socat", "iptables"] } };

async function withKkctl([host], registry, lab) {
  const { folder, containerd, runc, plugins } = await sameDownloads(lab, host);
  const spec = {
    downloads: { folder },
    containerd: { version: containerd, runcVersion: runc },
    kubernetes: { network: { cniVersion: `v${plugins}` } },
  };
  const { path } = await labPlan(lab, { kubernetes: OLD, registry, spec });
  return () => kkctl(["apply", path], { lab });
}

async function withKubeKey(hosts, registry, lab) {
  await pushForKubeKey(registry, OLD);
  // kubeadm asks for its own pause image too, and would lose time in trying again.
  const pause = (await kubernetesImages(OLD)).find(({ source }) => source.includes("/pause:"));
  await registry.addImage(`mirrored/${basename(pause.source)}`, pause);
  for (const host of hosts) {
    await addLabSettings(host);
    await host.writeFile("/etc/cni/net.d/10-routed.conflist", cniConfig(host));
  }
  const spec = merge(labSpec(registry, OLD), {
    roleGroups: { worker: hosts.slice(1).map(({ name }) => name) },
    etcd: { type: "kubeadm" }, // a static pod, as kkctl's is
    network: { kubePodsCIDR: "10.233.0.0/18", kubeServiceCIDR: "10.233.64.0/18" },
  });
  const createCluster = await clusterCreation(lab, hosts, spec);
  return async () => {
    await createCluster();
    await new LabCluster(lab, { hosts }).kubectl(["wait", "--for=condition=Ready", "nodes", "--all", "--timeout=120s"]);
  };
}

/** KubeKey runs `sync` on each host, which on the lab's one disk would also wait for all that the set-up wrote. */
const onQuietDisk =
  (setUp) =>
  async (...site) => {
    const installer = await setUp(...site);
    await run(["sync"]);
    return installer;
  };

export async function* kubekeyRow({ longRepeats }) {
  const absent = PARTS.files.filter((key) => !upstreamPath(key));
  if (absent.length > 0) return say(`kubekey is skipped: $KKCTL_UPSTREAM lacks ${absent.join(", ")}`);
  const rounds = await repeated(longRepeats, async () => {
    say("installing a cluster on bare hosts each way");
    return { ours: await install(onQuietDisk(withKkctl), SITE), theirs: await install(onQuietDisk(withKubeKey), SITE) };
  });
  yield {
    work: "From bare hosts to Ready, against KubeKey with the same binaries and registry",
    unit: "s",
    samples: rounds.map(({ ours }) => ours.ready),
    baseline: { name: "KubeKey v3.1.12", samples: rounds.map(({ theirs }) => theirs.ready) },
    target: { times: 0.5 },
  };
}
