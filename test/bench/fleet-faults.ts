import { eventually } from "../support/index.ts";
import { say } from "./measure.ts";

const PATIENCE = { timeout: 180_000, interval: 250 };

/** Seconds from the start of `kkctl apply` until all nodes but the last have the new file. */
async function untilOthersChange(fleet, { flags = [], during = async () => {}, after = () => {} } = {}) {
  const { plan, landed, has } = fleet.nextPlan();
  const start = Date.now();
  const applied = fleet.run("apply", plan, ...flags);
  const othersChanged = during(has)
    .then(() => eventually(landed, PATIENCE))
    .finally(after);
  const [end] = await Promise.all([othersChanged, applied]);
  return [(end - start) / 1000];
}

async function* afterRestart(fleet) {
  say("restarting the coordinator");
  await fleet.restart();
  const arrivals = [];
  await eventually(async () => arrivals.push(...(await fleet.arrivals())) >= fleet.nodes.length, PATIENCE);
  const within = (start) => arrivals.filter((time) => time >= start && time < start + 1000).length;
  yield {
    work: "Most connections opened in one second after a coordinator's restart",
    unit: "connections",
    samples: [Math.max(...arrivals.map(within))],
    baseline: { name: "one to each node", samples: [fleet.nodes.length] },
    target: { times: 0.2 },
  };
}

export async function* faultFigures(fleet) {
  const baseline = { name: "all nodes well", samples: await untilOthersChange(fleet) };
  const figure = (fault, samples) => ({
    work: `Until the others have the file, with ${fault}`,
    unit: "s",
    samples,
    baseline,
    target: { times: 1.5 },
  });

  say("freezing a node");
  const during = async (has) => {
    await eventually(() => fleet.nodes.slice(0, 5).some(has), { ...PATIENCE, interval: 5 });
    fleet.loner.signal("SIGSTOP");
  };
  const after = () => fleet.loner.signal("SIGCONT");
  yield figure("one node frozen during the run", await untilOthersChange(fleet, { during, after }));

  yield* afterRestart(fleet);

  await fleet.change();
  await fleet.loner.stop();
  yield figure("one node dead", await untilOthersChange(fleet, { flags: ["--skip-unreachable"] }));
}
