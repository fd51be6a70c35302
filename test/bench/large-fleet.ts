import { cpuSecondsOf, memoryOf, repeated, say } from "./measure.ts";
import { packedFleet } from "./packed-fleet.ts";

const tasksEndedBy = ({ log }) => log.filter((line) => line.includes("a task ended")).length;

/** What each replica does for one change. The first takes the command, and so leads the run. */
async function* withThreeReplicas(fleet) {
  say("adding two replicas");
  const replicas = [fleet.coordinator, await fleet.coordinator.addReplica(), await fleet.coordinator.addReplica()];
  const awaitLooks = async () => {
    for (const replica of replicas) await fleet.awaitLookBy(replica);
  };
  await awaitLooks(); // opens their connections
  const readings = () => replicas.map((replica) => [tasksEndedBy(replica), cpuSecondsOf(replica.pid())]);
  const before = readings();
  const time = await fleet.change();
  await awaitLooks();
  yield { work: "The same with three replicas", unit: "s", samples: [time] };
  const after = readings();
  const tasksOf = (all) => all.reduce((sum, [tasks]) => sum + tasks, 0);
  yield {
    work: "The tasks that they performed",
    unit: "tasks",
    samples: [tasksOf(after) - tasksOf(before)],
    baseline: { name: "one for each node", samples: [fleet.nodes.length] },
    target: { times: 1.05 },
  };
  for (const [index, [tasks, cpu]] of after.entries()) {
    const figure = (what, unit, value) => ({ work: `Replica ${index + 1}: ${what}`, unit, samples: [value] });
    yield figure("tasks", "tasks", tasks - before[index][0]);
    yield figure("processor time, with its look at the nodes afterwards", "s", cpu - before[index][1]);
    yield figure("peak resident memory", "MB", memoryOf(replicas[index].pid(), "VmHWM"));
  }
}

export async function* largeFleetRow({ agents, longRepeats }) {
  const many = 10 * agents;
  say(`starting ${agents} and ${many} agents`);
  const small = await packedFleet(agents);
  const large = await packedFleet(many).catch((caught) => small.stop().then(() => Promise.reject(caught)));
  try {
    const turn = async () => ({
      theirs: await large.whilePaused(() => small.change()),
      // After so long a pause, the small fleet would have all its checks to catch up on, which would slow the baseline.
      ours: await large.change(),
    });
    const [, ...turns] = await repeated(1 + longRepeats, turn);
    await small.stop();
    yield {
      work: `One file changed on ${many} agents`,
      unit: "s",
      samples: turns.map(({ ours }) => ours),
      baseline: { name: `${agents} agents`, samples: turns.map(({ theirs }) => theirs) },
      target: { times: 12 },
    };
    const samples = [memoryOf(large.coordinator.pid(), "VmHWM")];
    yield { work: "The coordinator's peak resident memory", unit: "MB", samples, target: { under: 2048 } };
    yield* withThreeReplicas(large);
  } finally {
    await Promise.all([small.stop(), large.stop()]);
  }
}
