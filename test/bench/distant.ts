import assert from "node:assert/strict";
import { ansibleOn, requireAnsible } from "./ansible.ts";
import { median, repeated, say, seconds } from "./measure.ts";
import { mirrorPlans } from "./mirror-plan.ts";
import { missingPackages, overSlowLink, roundTripTo } from "./slow-link.ts";

const ROUND_TRIP = 50;

export async function* distantRow({ site, repeats, longRepeats }) {
  const missing = missingPackages();
  if (missing.length > 0) return say(`distant is skipped: it needs \`apt-get install ${missing.join(" ")}\``);
  requireAnsible();
  const { lab, hosts, run } = await site.open();
  const { inputsOf, planOf } = await mirrorPlans(lab);
  const trips = { far: [], near: [] };
  let plan = await planOf(inputsOf(0));

  async function atDistance(distance, work) {
    const found = [];
    for (const host of hosts) found.push(await roundTripTo(lab, host));
    // wirefilter counts in whole milliseconds. A busy machine can make one trip longer, but none shorter.
    const isRight = distance === "far" ? Math.min(...found) > ROUND_TRIP - 2 : median(found) < ROUND_TRIP / 2;
    assert(isRight, `The round trips to ${distance} hosts took ${found.map(Math.round).join(", ")} ms`);
    trips[distance].push(median(found));
    await run("apply", plan); // not counted, as TCP has yet to learn the new round trip
    return work();
  }
  const near = (work) => atDistance("near", work);
  const far = (work) => overSlowLink(lab, ROUND_TRIP, () => atDistance("far", work));

  async function change(inputs) {
    plan = await planOf(inputs);
    const time = await seconds(() => run("apply", plan));
    for (const host of hosts) {
      const found = await host.output("cat /etc/site.conf /etc/containerd/certs.d/quay.io/hosts.toml");
      assert(found.startsWith(inputs.content) && found.includes(inputs.mirror), `${host.name} has ${found}`);
    }
    return time;
  }
  const oneFile = async (content) => ({
    changed: await change({ ...inputsOf(0), content }),
    unchanged: await seconds(() => run("apply", plan)),
  });

  say("applying the plan, with the delay and without it");
  const rounds = await repeated(repeats, async (round) => ({
    near: await near(() => oneFile(`near ${round}`)),
    far: await far(() => oneFile(`far ${round}`)),
  }));
  const undelayed = (samples) => ({ name: "with no delay", samples });
  yield { work: "The round trip to a distant host", unit: "ms", samples: trips.far, baseline: undelayed(trips.near) };
  const distant = `${hosts.length} hosts at ${ROUND_TRIP} ms`;
  const figure = (work, kind) => ({
    work: `${distant}: ${work}`,
    unit: "s",
    samples: rounds.map((times) => times.far[kind]),
    baseline: undelayed(rounds.map((times) => times.near[kind])),
  });
  yield figure("one file changed", "changed");
  yield figure("nothing to change", "unchanged");

  say("applying the plan and running the playbook, both with the delay");
  const playbook = await ansibleOn(lab, hosts);
  const turns = await far(async () => {
    await playbook(inputsOf(0)); // opens its connections
    return repeated(longRepeats, async (round) => ({
      ours: await change(inputsOf(round + 1)),
      theirs: await seconds(async () => assert.equal(await playbook(inputsOf(round + 1)), hosts.length)),
    }));
  });
  await near(() => {}); // the rows that follow must not find the delay
  yield {
    work: `${distant}: three mirrors and a file changed`,
    unit: "s",
    samples: turns.map(({ ours }) => ours),
    baseline: { name: "Ansible", samples: turns.map(({ theirs }) => theirs) },
  };
}
