import assert from "node:assert/strict";
import { createLab, LabCluster, labPlan, startRegistry, VERSIONS } from "../support/index.ts";
import { bareKubeadm } from "./bare-kubeadm.ts";
import { kkctl, repeated, say, seconds } from "./measure.ts";

async function withKkctl(_hosts, registry, lab) {
  await kkctl(["apply", (await labPlan(lab)).path], { lab });
  // Like the baseline, it uses the CNI plugins that the hosts have.
  const spec = { kubernetes: { network: { cniVersion: undefined } } };
  const { path } = await labPlan(lab, { kubernetes: true, registry, spec });
  return () => kkctl(["apply", path], { lab });
}

/** Times an installer on three new hosts. What `setUp` does before it gives the installer is not counted. */
export async function install(setUp, { version = VERSIONS.kubernetes, hostOptions = { variant: "containerd" } } = {}) {
  const lab = await createLab({ cluster: true });
  try {
    const registry = await startRegistry(lab, { kubernetes: [version] });
    const hosts = await Promise.all(["n1", "n2", "n3"].map((name) => lab.up(name, hostOptions)));
    for (const host of hosts) await host.exec(`echo ${host.address} ${host.name} >>/etc/hosts`);
    const installer = await setUp(hosts, registry, lab);
    const start = Date.now();
    const whole = await seconds(installer);
    const cluster = new LabCluster(lab, { hosts });
    assert.deepEqual(await cluster.readiness(), { n1: "True", n2: "True", n3: "True" });
    const path = '{.items[*].status.conditions[?(@.type=="Ready")].lastTransitionTime}';
    const times = await cluster.kubectl(["get", "nodes", "--output", `jsonpath=${path}`]);
    // The cluster's own record is in whole seconds, for both sides alike.
    return { ready: (Math.max(...times.split(" ").map(Date.parse)) + 500 - start) / 1000, whole };
  } finally {
    await lab.destroy();
  }
}

export async function* clusterRow({ longRepeats }) {
  const rounds = await repeated(longRepeats, async () => {
    say("installing a cluster each way");
    return { ours: await install(withKkctl), theirs: await install(bareKubeadm) };
  });
  yield {
    work: "Three hosts with agents, to all nodes Ready",
    unit: "s",
    samples: rounds.map(({ ours }) => ours.ready),
    baseline: { name: "bare kubeadm", samples: rounds.map(({ theirs }) => theirs.ready) },
    target: { times: 0.9 },
  };
  const work = "The whole command, which also waits for every node's answer from the cluster's DNS";
  yield { work, unit: "s", samples: rounds.map(({ ours }) => ours.whole) };
}
