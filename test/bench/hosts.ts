import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { ansibleOn, requireAnsible } from "./ansible.ts";
import { bareNodeMemory, memoryIn, repeated, say, seconds } from "./measure.ts";
import { mirrorPlans } from "./mirror-plan.ts";

/** V8 gives memory back only once a process has been quiet for some time. */
const IDLE_MS = 60_000;

export async function* hostsRow({ site, repeats, longRepeats }) {
  requireAnsible();
  const { lab, hosts, run } = await site.open();
  const { inputsOf, planOf } = await mirrorPlans(lab);

  say("opening connections, and bringing the hosts to where both sides start");
  const playbook = await ansibleOn(lab, hosts);
  await playbook(inputsOf(0));
  let plan = await planOf(inputsOf(0));
  await run("apply", plan);

  const apply = async (round) => {
    const inputs = inputsOf(round);
    plan = await planOf(inputs);
    const changed = await seconds(() => run("apply", plan));
    for (const host of hosts) {
      const found = await host.output("cat /etc/site.conf /etc/containerd/certs.d/quay.io/hosts.toml");
      assert(found.startsWith(inputs.content) && found.includes(inputs.mirror), `${host.name} has ${found}`);
    }
    return { changed, unchanged: await seconds(() => run("apply", plan)) };
  };
  const play = async (round) => ({
    changed: await seconds(async () => assert.equal(await playbook(inputsOf(round)), hosts.length)),
    unchanged: await seconds(async () => assert.equal(await playbook(inputsOf(round)), 0)),
  });

  say("applying the plan and running the playbook in turns");
  const [ours, theirs] = [[], []];
  for (let round = 1; round <= Math.max(repeats, longRepeats); round += 1) {
    if (round <= repeats) ours.push(await apply(round));
    if (round <= longRepeats) theirs.push(await play(round));
  }
  const cold = await repeated(repeats, async () => {
    await run("coordinator", "stop");
    return seconds(() => run("apply", plan));
  });
  yield { work: "Nothing to change, and the embedded coordinator has to start", unit: "s", samples: cold };

  const figure = (work, kind, faster) => ({
    work: `${hosts.length} hosts: ${work}`,
    unit: "s",
    samples: ours.map((times) => times[kind]),
    baseline: { name: "Ansible", samples: theirs.map((times) => times[kind]) },
    target: { faster },
  });
  yield figure("three mirrors and a file changed", "changed", 30);
  yield figure("nothing to change", "unchanged", 50);

  await sleep(IDLE_MS);
  const status = "cat /proc/$(systemctl show --value --property MainPID kk-agent)/status";
  const resident = await Promise.all(hosts.map(async (host) => memoryIn(await host.output(status))));
  const baseline = { name: "bare Node.js", samples: [await bareNodeMemory()] };
  yield {
    work: "Resident memory of those hosts' agents, idle for a minute",
    unit: "MB",
    samples: resident,
    baseline,
    target: { times: 2 },
  };
}
