import { execa } from "execa";
import { bareServers } from "./bare-calls.ts";
import { faultFigures } from "./fleet-faults.ts";
import { median, memoryOf, repeated, say, seconds } from "./measure.ts";
import { packedFleet } from "./packed-fleet.ts";

/** The baseline takes turns with kkctl, so that both meet the same machine, and has that machine to itself. */
async function changesBeside(fleet, bare, repeats) {
  await fleet.change(); // opens the connections
  return repeated(repeats, async () => {
    const [, ...warm] = await fleet.whilePaused(() => repeated(4, bare.round));
    return { theirs: median(warm), ours: await fleet.change() };
  });
}

/** `kkctl status` must hear from every node, so it is all that a start costs and little else. */
function firstCommandsBeside(fleet, bare, repeats) {
  return repeated(repeats, async () => {
    const theirs = await fleet.whilePaused(bare.handshakes);
    await fleet.restart();
    return { theirs, ours: await seconds(fleet.status) };
  });
}

export async function* fleetRow({ agents, repeats }) {
  const tenth = Math.ceil(agents / 10);
  say(`starting ${tenth} agents`);
  const small = await packedFleet(tenth);
  const [, ...few] = await repeated(1 + repeats, () => small.change()).finally(small.stop);
  say(`starting ${agents} agents`);
  const fleet = await packedFleet(agents);
  try {
    const servers = await bareServers(agents);
    const measure = async () => [
      await changesBeside(fleet, servers, repeats),
      memoryOf(fleet.coordinator.pid(), "VmHWM"),
      await firstCommandsBeside(fleet, servers, repeats),
    ];
    const [turns, peak, starts] = await measure().finally(servers.stop);
    const changed = { unit: "s", samples: turns.map(({ ours }) => ours) };
    const bare = turns.map(({ theirs }) => theirs);
    const work = `One file changed on ${agents} agents`;
    yield { work, ...changed, baseline: { name: "a bare call to each", samples: bare }, target: { times: 8 } };
    const baseline = { name: `${tenth} agents`, samples: few };
    yield { work: `From ${tenth} to ${agents} agents`, ...changed, baseline, target: { times: 12 } };
    yield { work: "The coordinator's peak resident memory", unit: "MB", samples: [peak], target: { under: 600 } };
    yield {
      work: "The first command after the coordinator's start",
      unit: "s",
      samples: starts.map(({ ours }) => ours),
      baseline: { name: `${agents} bare handshakes`, samples: starts.map(({ theirs }) => theirs) },
      target: { times: 2 },
    };

    const rounds = await repeated(repeats, async () => ({
      ours: await seconds(fleet.status),
      theirs: await seconds(() => execa(process.execPath, ["-e", "0"])),
    }));
    yield {
      work: `\`kkctl status\` of ${agents} nodes`,
      unit: "s",
      samples: rounds.map(({ ours }) => ours),
      baseline: { name: "`node -e 0`", samples: rounds.map(({ theirs }) => theirs) },
      target: { times: 15 },
    };
    yield* faultFigures(fleet);
  } finally {
    await fleet.stop();
  }
}
