import assert from "node:assert/strict";
import { execa } from "execa";
import { bareCalls } from "./bare-calls.ts";
import { faultFigures } from "./fleet-faults.ts";
import { memoryOf, repeated, say, seconds } from "./measure.ts";
import { packedFleet } from "./packed-fleet.ts";

async function changes(fleet, repeats) {
  await fleet.change(); // opens the connections
  return repeated(repeats, fleet.change);
}

export async function* fleetRow({ agents, repeats }) {
  const tenth = Math.ceil(agents / 10);
  say(`calling ${agents} bare servers`);
  const bare = await bareCalls(agents, repeats);
  say(`starting ${tenth} agents`);
  const small = await packedFleet(tenth);
  const few = await changes(small, repeats).finally(small.stop);
  say(`starting ${agents} agents`);
  const fleet = await packedFleet(agents);
  try {
    const changed = { unit: "s", samples: await changes(fleet, repeats) };
    const work = `One file changed on ${agents} agents`;
    yield { work, ...changed, baseline: { name: "a bare call to each", samples: bare }, target: { times: 15 } };
    const baseline = { name: `${tenth} agents`, samples: few };
    yield { work: `From ${tenth} to ${agents} agents`, ...changed, baseline, target: { times: 12 } };

    const status = async () => assert.match((await fleet.run("status")).stdout, new RegExp(`\\bn${agents}\\b`));
    const rounds = await repeated(repeats, async () => ({
      ours: await seconds(status),
      theirs: await seconds(() => execa(process.execPath, ["-e", "0"])),
    }));
    yield {
      work: `\`kkctl status\` of ${agents} nodes`,
      unit: "s",
      samples: rounds.map(({ ours }) => ours),
      baseline: { name: "`node -e 0`", samples: rounds.map(({ theirs }) => theirs) },
      target: { times: 15 },
    };
    const samples = [memoryOf(fleet.coordinator.pid(), "VmHWM")];
    yield { work: "The coordinator's peak resident memory", unit: "MB", samples, target: { under: 600 } };
    yield* faultFigures(fleet);
  } finally {
    await fleet.stop();
  }
}
