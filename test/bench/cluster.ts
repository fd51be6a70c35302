import assert from "node:assert/strict";
import { createLab, LabCluster, labPlan, startRegistry, VERSIONS } from "../support/index.ts";
import { bareKubeadm } from "./bare-kubeadm.ts";
import { kkctl, repeated, say, seconds } from "./measure.ts";

async function withKkctl(_hosts, registry, lab) {
  await kkctl(["apply", (await labPlan(lab)).path], { lab });
  const { path } = await labPlan(lab, { kubernetes: true, registry });
  return () => kkctl(["apply", path], { lab });
}

/** Times an installer on three new hosts. What `setUp` does before it gives the installer is not counted. */
async function install(setUp) {
  const lab = await createLab({ cluster: true });
  try {
    const registry = await startRegistry(lab, { kubernetes: [VERSIONS.kubernetes] });
    const hosts = await Promise.all(["n1", "n2", "n3"].map((name) => lab.up(name, { variant: "containerd" })));
    for (const host of hosts) await host.exec(`echo ${host.address} ${host.name} >>/etc/hosts`);
    const time = await seconds(await setUp(hosts, registry, lab));
    assert.deepEqual(await new LabCluster(lab, { hosts }).readiness(), { n1: "True", n2: "True", n3: "True" });
    return time;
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
    samples: rounds.map(({ ours }) => ours),
    baseline: { name: "bare kubeadm", samples: rounds.map(({ theirs }) => theirs) },
    target: { times: 1 },
  };
}
