import { createLab, type Host, type Lab } from "../lab/index.ts";
import { labPlan } from "../lab/plan.ts";
import { runKkctl, spawnKkctl } from "./kkctl.ts";

/** Lab hosts n1, n2 and so on with their agents installed, and kkctl as an operator would run it on them. */
export async function startHostFleet(count: number) {
  const lab: Lab = await createLab();
  const hosts: Host[] = await Promise.all(Array.from({ length: count }, (_, index) => lab.up(`n${index + 1}`)));
  const plan = async (spec = {}) => (await labPlan(lab, { spec })).path;
  const kkctl = (...args: string[]) => runKkctl(args, { lab });
  const json = async (...args: string[]) => JSON.parse((await kkctl(...args, "-o", "json")).stdout);
  const apply = async (spec = {}, ...flags: string[]) => kkctl("apply", await plan(spec), ...flags);
  /** For a test to start from: no setting of an earlier one, and no debt. */
  const clear = async () => {
    const { exitCode, stderr } = await apply();
    if (exitCode !== 0) throw new Error(stderr);
  };
  await clear().catch(async (error) => {
    await lab.destroy();
    throw error;
  });
  return {
    lab,
    hosts,
    plan,
    kkctl,
    json,
    apply,
    clear,
    diff: async (spec = {}) => kkctl("diff", await plan(spec)),
    startApply: async (spec = {}) => spawnKkctl(["apply", await plan(spec)], { lab }),
    states: async () => (await json("status")).nodes.map((node: { states: string[] }) => node.states.join()),
    everywhere: (script: string) => Promise.all(hosts.map((host) => host.output(script))),
  };
}
